# shellcheck shell=bash
# Completion for epochctl, which reads the line and quotes its answers itself. They are never
# expanded here, so a job's name stays text whatever is in it.

_epochctl() {
    local answers
    COMPREPLY=()
    answers=$(command "${1/#\~\//$HOME/}" --complete "${COMP_LINE:0:COMP_POINT}" \
        "$COMP_WORDBREAKS" 2>/dev/null)
    case $? in
    0) [[ -z $answers ]] || mapfile -t COMPREPLY <<<"$answers" ;;
    10) compopt -o default ;;
    11) compopt -o dirnames ;;
    esac
    return 0
}

complete -F _epochctl epochctl
