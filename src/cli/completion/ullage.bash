# Completion of ullage for bash. In ~/.bashrc: eval "$(ullage --completion bash)"
_ullage() {
    # Bash cuts words at = and : too, so join the pieces that no space parts.
    local words=() starts=() rest=${COMP_LINE:0:COMP_POINT} trimmed piece i
    for ((i = 0; i <= COMP_CWORD; i++)); do
        trimmed=${rest#"${rest%%[![:space:]]*}"}
        piece=${COMP_WORDS[i]}
        ((i == COMP_CWORD)) && piece=$trimmed
        if ((i == 0)) || [[ $trimmed != "$rest" ]]; then
            words+=("$piece") starts+=("$i")
        else
            words[${#words[@]} - 1]+=$piece
        fi
        rest=${trimmed:${#piece}}
    done

    local kind first word typed=${words[${#words[@]} - 1]}
    COMPREPLY=()
    {
        read -r kind first
        while IFS=$'\t' read -r word _; do COMPREPLY+=("${word#"${typed%"$2"}"}"); done
    } < <("${1/#\~\//$HOME/}" --complete "${words[@]:1}" 2>/dev/null)

    case $kind in
    files) compopt -o default ;;
    folders) compopt -o dirnames ;;
    command)
        if declare -F _command_offset >/dev/null; then
            _command_offset "${starts[first]}"
        elif ((first == ${#words[@]} - 1)) && [[ $typed != */* ]]; then
            mapfile -t COMPREPLY < <(compgen -c -- "$typed")
        else
            compopt -o default
        fi
        ;;
    esac
}
complete -F _ullage ullage
