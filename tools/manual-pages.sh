#!/usr/bin/env bash
# Writes the manual pages from the binary's own --help, so that they cannot fall behind it.
set -euo pipefail
usage='usage: manual-pages.sh BINARY FOLDER'
binary=${1:?$usage} folder=${2:?$usage}

# Without this, roff prints typographic characters that a shell does not take.
escape() {
    sed -E 's/\\/\\e/g; s/-/\\-/g; s/~/\\(ti/g; s/\^/\\(ha/g; s/"/\\(dq/g' |
        sed -E "s/'/\\\\(aq/g; s/\`([^\`]*)\`/\\\\fB\\1\\\\fR/g"
}

# page NAME, with the help on standard input
page() {
    escape | awk -v name="$1" -v version="$("$binary" --version)" '
        function add(part, text) { parts[part] = parts[part] text "\n" }
        NR == 1 { part = "usage" }
        /^$/ { part = "text"; gap = summary; next }
        /^[A-Za-z ]+:$/ {
            part = $0 == "examples:" ? "examples" : "list"
            if (part == "list") add(part, ".SH " toupper(substr($0, 1, length($0) - 1)))
            next
        }
        part == "usage" || part == "examples" { sub(/^(usage:)? */, ""); add(part, "\\&" $0); next }
        part == "list" {
            sub(/^ +/, "")
            split($0, columns, /   */)
            add(part, ".TP\n.B " columns[1] "\n\\&" columns[2])
            next
        }
        { add(part, (gap ? ".PP\n" : "") "\\&" $0); gap = ""; if (!summary) summary = $0 }
        END {
            sub(/\.$/, "", summary)
            printf ".TH %s 1 \"\" \"%s\"\n.nh\n.ad l\n", toupper(name), version
            printf ".SH NAME\n%s \\- %s\n.SH SYNOPSIS\n.nf\n%s.fi\n", name, summary, parts["usage"]
            printf ".SH DESCRIPTION\n%s%s", parts["text"], parts["list"]
            if (parts["examples"]) printf ".SH EXAMPLES\n.nf\n%s.fi\n", parts["examples"]
        }'
}

# see_also PAGE...
see_also() {
    echo ".SH SEE ALSO"
    printf '.BR %s (1),\n' "$@" | escape
    echo "and the guides in share/doc/hindcast/docs, under /usr or where Hindcast is installed."
}

mkdir -p "$folder"
mapfile -t commands < <("$binary" --help | awk '/^  [a-z]/ { print $1 }' | sort)
{
    "$binary" --help | page hindcast
    cat "$(dirname "$0")/manual-common.roff"
    see_also "${commands[@]/#/hindcast-}"
} >"$folder/hindcast.1"
for command in "${commands[@]}"; do
    {
        "$binary" "$command" --help | page "hindcast-$command"
        see_also hindcast
    } >"$folder/hindcast-$command.1"
done
