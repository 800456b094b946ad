#!/bin/bash
# A step that changes an image in every way, and writes what it sees to /opt/seen.
set -euo pipefail
mkdir -p /opt/t && cd /opt/t

useradd --create-home ada
install -d -o ada -g mail -m "$SHARED_MODE" shared
mkdir shared/inner && echo inherited >shared/inner/file
install -o ada -m 4755 /bin/true setuid
cp setuid cleared && chmod 6755 cleared && chown daemon cleared
ln -s nowhere link && chown -h ada:ada link
tar -c shared link | tar -x -C /srv
runuser -u ada -- sh -c 'id >~/id; mkdir ~/made; ln -s made ~/link; ! chown root ~/id 2>/dev/null'
su ada -c 'echo mail >/opt/t/shared/by-ada'
echo closed >closed && chmod 0 closed
mkdir many && (cd many && seq 2000 | xargs touch) && chown -R ada many

echo linked >one && ln one two
ln /usr/bin/yes also-yes
rm /usr/bin/tac
rm -r /etc/skel && mkdir /etc/skel && echo new >/etc/skel/new
rm -r /usr/share/common-licenses && echo file >/usr/share/common-licenses
rm /etc/issue && mkdir /etc/issue
chmod 700 /media
touch /etc/fstab /usr/bin/env
cp -p /etc/debian_version /tmp/old && tr 0-9 a-j </tmp/old >/etc/debian_version && touch -r /tmp/old /etc/debian_version
mkfifo pipe
sleep 1000 &

{
    id
    hostname
    umask
    ls /sys/devices /sys/devices/system
    grep -c : /proc/net/dev
    env | cut -d= -f1 | sort
    stat -c '%n %a %u:%g' /etc/shadow /usr/bin/passwd /var/mail setuid cleared /srv/link /srv/shared/inner/file
    stat -c '%n %Y' /usr/share/base-files /usr/bin/awk /usr/bin/cat
} >/opt/seen
