#compdef ullage
# Completion of ullage for zsh. In ~/.zshrc, after compinit: eval "$(ullage --completion zsh)"
_ullage() {
    local -a lines
    lines=("${(@f)$(${(Q)words[1]/#\~\//$HOME/} --complete "${(@Q)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)}")
    case $lines[1] in
    files | folders)
        compset -P '--[^=]##='
        if [[ $lines[1] == files ]]; then _files; else _files -/; fi
        ;;
    command\ *)
        shift ${lines[1]#command } words
        (( CURRENT -= ${lines[1]#command } ))
        _normal
        ;;
    *)
        lines=("${(@)${(@)${(@)lines[2,-1]//:/\\:}%$'\t'}/$'\t'/:}")
        _describe ullage lines
        ;;
    esac
}
if [[ $funcstack[1] == _ullage ]]; then _ullage "$@"; else compdef _ullage ullage; fi
