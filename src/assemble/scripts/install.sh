#!/bin/sh
# Installs packages with dpkg. Each argument names the packages of one round, whose Pre-Depends come in earlier rounds.
set -eu

# Status 101 tells a package's script not to start its service.
policy=/usr/sbin/policy-rc.d
if [ -e "$policy" ]; then mv "$policy" /tmp/policy-rc.d; fi
printf '#!/bin/sh\nexit 101\n' >"$policy"
chmod 755 "$policy"

run_dpkg() {
    # Without the manuals, update-alternatives makes no links to them.
    dpkg --force-unsafe-io --force-confdef --force-confold --path-exclude='/usr/share/man/*/*' "$@"
}

ldconfig
for round; do
    # A package may have to wait for a later round. The last call reports what really fails.
    run_dpkg --configure --pending || true
    # shellcheck disable=SC2086 # A round is a list of plain file names.
    run_dpkg --auto-deconfigure --unpack $round
done
run_dpkg --configure --pending

rm "$policy"
if [ -e /tmp/policy-rc.d ]; then mv /tmp/policy-rc.d "$policy"; fi
