# Bash completion for hindcast. Commands, options and the kinds of values come from its --help.
# shellcheck shell=bash

# _hindcast_options PROGRAM COMMAND: a line for each option, with the name of its value if it has one
_hindcast_options() {
    "$1" "$2" --help 2>/dev/null | sed -nE 's/^ +(-., )?(-[^ ]+)( [^ ]+)?  .*/\2\3\n\1\3/p' |
        sed -n 's/, //; /^-/p'
}

_hindcast() {
    local program=${1/#\~\//$HOME/} word=${COMP_WORDS[COMP_CWORD]} command=${COMP_WORDS[1]}
    local previous=${COMP_WORDS[COMP_CWORD - 1]} choices=() kind=() processes=(/proc/[0-9]*)
    if ((COMP_CWORD == 1)) && [[ $word == -* ]]; then
        choices=(--help --version)
    elif ((COMP_CWORD == 1)) || [[ $previous == help ]]; then
        choices=("$("$program" --help | awk '/^  [a-z]/ { print $1 }')")
    elif [[ " ${COMP_WORDS[*]:0:COMP_CWORD} " == *" -- "* ]]; then
        [[ $previous != -- || $word == */* ]] || kind=(-c)
    elif [[ $word == -* ]]; then
        choices=("$(_hindcast_options "$program" "$command" | cut -d' ' -f1)")
    else
        case $(_hindcast_options "$program" "$command" | awk -v flag="$previous" '$1 == flag { print $2 }') in
        PID) choices=("${processes[@]#/proc/}") ;;
        DIR) kind=(-d) ;;
        LEVEL) choices=(x86-64-v2 x86-64-v3) ;;
        "") # an operand
            [[ $word != [0-9]* ]] || choices=("${processes[@]#/proc/}") kind=(-f)
            [[ $previous != heap || $word != d* ]] || choices=(diff) kind=(-f)
            [[ $command/$COMP_CWORD != interval/3 ]] || choices=(start stop mark)
            ;;
        esac
    fi
    [[ ${kind[0]:-} != -[df] ]] || compopt -o filenames 2>/dev/null
    mapfile -t COMPREPLY < <(compgen "${kind[@]}" -W "${choices[*]}" -- "$word")
}

complete -o default -F _hindcast hindcast
