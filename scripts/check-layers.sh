#!/bin/bash
# Includes point one way: a folder of src/ may include only itself and the folders listed for it.
set -euo pipefail
cd "${1:-$(dirname "$0")/../src}"

leaves='base cron metrics executor'
core="$leaves config plugin store task"
declare -A may_include=(
    [base]=''
    [cron]='base'
    [metrics]='base'
    [executor]='base'
    [host]=''
    [config]=$leaves
    [store]="$leaves config"
    [plugin]="$leaves config host"
    [task]=$core
    [http]="$leaves config"
    [api]="$core http"
    [actuator]="$core http api"
    [ui]="$core http api"
    [daemon]="$core http api actuator ui"
    [cli]="$core host http api actuator ui daemon"
)

status=0
while IFS=: read -r file line text; do
    from=${file%%/*} to=${text#*\"}
    to=${to%%/*}
    if [[ " $from ${may_include[$from]:-} " != *" $to "* ]] && [ -d "$to" ]; then
        echo "src/$file:$line: $from may not include $to; see $0" >&2
        status=1
    fi
done < <(grep -rnE --include='*.[ch]' '^#include "[^"]+/' -- *)
exit $status
