# Completion of ullage for fish. In config.fish: ullage --completion fish | source
function __ullage_complete
    set -l words (commandline -opc)
    set -l typed (commandline -ct)
    set -l program (string replace -r '^~/' "$HOME/" -- $words[1])
    set -l lines ($program --complete $words[2..] "$typed" 2>/dev/null)
    set -l lead (string match -r -- '^--[^=]+=' "$typed"; or echo)
    set -l path (string replace -r -- '^--[^=]+=' '' "$typed")
    switch "$lines[1]"
        case files
            printf '%s\n' "$lead"(__fish_complete_path "$path")
        case folders
            printf '%s\n' "$lead"(__fish_complete_directories "$path")
        case 'command *'
            set -e words[1..(string split -f 2 ' ' $lines[1])]
            complete -C (string join ' ' -- (string escape -- $words) "$typed")
        case '*'
            string join \n -- $lines[2..]
    end
end
complete -c ullage -f -a '(__ullage_complete)'
