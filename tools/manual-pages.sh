#!/usr/bin/env bash
# Writes the manual pages from the binary's own --help, so that they cannot fall behind it.
set -euo pipefail
binary=${1:?usage: manual-pages.sh BINARY FOLDER} folder=${2:?usage: manual-pages.sh BINARY FOLDER}

# page NAME SEE_ALSO, with the help on standard input
page() {
    sed 's/\\/\\e/g; s/-/\\-/g' | awk -v name="$1" -v also="$2" '
        function add(part, text) { parts[part] = parts[part] text "\n" }
        NR == 1 { part = "usage" }
        /^$/ { part = "text"; add(part, ".PP"); next }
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
        { if (!summary) summary = $0; add(part, "\\&" $0) }
        END {
            sub(/\.$/, "", summary)
            printf ".TH %s 1 \"\" Hindcast\n.SH NAME\n%s \\- %s\n", toupper(name), name, summary
            printf ".SH SYNOPSIS\n.nf\n%s.fi\n.SH DESCRIPTION\n%s%s", parts["usage"], parts["text"], parts["list"]
            if (parts["examples"]) printf ".SH EXAMPLES\n.nf\n%s.fi\n", parts["examples"]
            printf ".SH SEE ALSO\n%s\n", also
        }' >"$folder/$1.1"
}

mkdir -p "$folder"
guides="the guides in share/doc/hindcast/docs"
"$binary" --help | page hindcast "hindcast\\\\-COMMAND(1), and $guides"
for command in $("$binary" --help | awk '/^  [a-z]/ { print $1 }'); do
    "$binary" "$command" --help | page "hindcast-$command" "hindcast(1), and $guides"
done
