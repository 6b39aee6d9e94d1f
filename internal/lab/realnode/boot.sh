#!/bin/sh
# A machine's first process, in its own mount, PID, UTS, IPC and cgroup
# namespaces. It runs in the machine's directory, and ends with the kubelet.
set -eu

# The mounts below could hide the programs.
mount --bind "$PROGRAMS" programs
for dir in /run /var/lib /var/log /opt /sys/fs/cgroup; do
	mount -t tmpfs tmpfs "$dir"
done
for hierarchy in $HIERARCHIES; do
	dir=/sys/fs/cgroup/${hierarchy#name=}
	mkdir "$dir"
	case $hierarchy in name=*) hierarchy=none,$hierarchy ;; esac
	mount -t cgroup -o "$hierarchy" cgroup "$dir"
done
# containerd and the kubelet make directories in these.
for dir in /etc /usr/libexec; do
	mkdir -p "/run/layers$dir/upper" "/run/layers$dir/work"
	mount -t overlay -o "lowerdir=$dir,upperdir=/run/layers$dir/upper,workdir=/run/layers$dir/work" overlay "$dir"
done

# The kubelet writes these, and they are the whole kernel's, so it gets copies.
for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
	kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
	copy=$(mktemp -p /run)
	cat "/proc/sys/$setting" >"$copy"
	mount --bind "$copy" "/proc/sys/$setting"
done
echo "$BOOT_ID" >/run/boot_id
mount --bind /run/boot_id /proc/sys/kernel/random/boot_id
mount --make-rshared /

containerd --config containerd.toml &
# The socket exists a moment before it takes connections, and ctr does not retry a refusal.
until ctr --connect-timeout 2m version >/dev/null; do kill -0 $!; sleep 0.1; done
ctr --namespace k8s.io images import "$IMAGE"
kubelet --config kubelet.yaml "$@" &
wait $!
