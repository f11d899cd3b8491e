# Completion for bucketnfs(8). It reads --help, so it knows whatever the installed program knows.
# shellcheck shell=bash

_bucketnfs() {
    local program=$1 word=$2 previous=$3 words='' help value

    if ((COMP_CWORD == 1)); then
        words="--help --version $("$program" --help 2>/dev/null | sed -n 's/^  \([a-z][a-z-]*\) .*/\1/p')"
    else
        help=$("$program" "${COMP_WORDS[1]}" --help 2>/dev/null)
        [[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD - 2]}
        value=$(awk -v option="$previous" '/^  --[a-z-]+ [^ ]/ && $1 == option { print $2 }' <<<"$help")
        case $value in
        '') [[ $word != -* ]] || words=$(awk '/^  --/ { print $1 }' <<<"$help") ;;
        FILE | DIR | PATH) ;;
        *[A-Z]*) compopt +o default 2>/dev/null ;;
        *) words=${value//|/ } ;;
        esac
    fi
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}

complete -o default -F _bucketnfs bucketnfs
