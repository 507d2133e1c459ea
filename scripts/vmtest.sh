#!/usr/bin/env bash
# Runs real attaches under QEMU, on Debian's own kernel and on its 6.12. Their BPF verifiers are stricter
# than a recent kernel's.
#   scripts/vmtest.sh [KERNEL [PYTEST_ARGUMENT...]]
#   scripts/vmtest.sh KERNEL --run COMMAND      runs a shell command, with the host's files under /host on arm64
#   scripts/vmtest.sh KERNEL -s tests/guest/in_full_cgroup.py     compares forecasts with real OOM kills
#   scripts/vmtest.sh --oldest          leaves out 6.12, and about half of the tests
# KERNEL is the name of a Debian package for x86-64, or arm64-4k or arm64-64k for arm64 with pages of that size.
# The guest sees the host's files, read-only, and has no network but its own loopback.
set -euo pipefail
cd "$(dirname "$0")/.."

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
if [[ ${1:-} == arm64-* ]]; then
    scripts/packages.sh build arm64-vm
    make -s -j"$(nproc)" ARCH=arm64 guest-programs
else
    scripts/packages.sh build test peers vm
    make -s -j"$(nproc)" test-programs
fi

if (($# == 0)) || [[ $1 == --oldest ]]; then
    ((EUID != 0)) || apt-get update -qq
    guests=()
    kernels=(linux-image-amd64)
    fewer=()
    if (($#)); then
        chosen="that_leaks_is_blamed and perf or counts_once_at_its_size and live and (perf or inject)"
        chosen+=" or every_kind_of_frame and read and program or sudden_end and kill and 9 or each_copy and new and perf"
        chosen+=" or a_call_fills and populate or without_torch and perf or start_later_are_watched"
        chosen+=" or kind_of_resource and unmapped and not inject"
        fewer=(-k "$chosen")
    else
        kernels+=(linux-image-6.12-amd64)
    fi
    for package in $(apt-cache depends "${kernels[@]}" |
        sed -n 's/.*Depends: \(linux-image-.*\)/\1/p' | sort -u); do
        scripts/vmtest.sh "$package" "${fewer[@]}" >"$scratch/$package" 2>&1 &
        guests+=($!)
    done
    status=$((${#guests[@]} == 0))
    for guest in "${guests[@]}"; do
        wait "$guest" || status=1
    done
    cat "$scratch"/*
    exit "$status"
fi

kernel=$1
tests=("${@:2}")
# Emulation is slow, so these are one or two tests of each BPF program and each kind of uprobe link.
# A word of this expression also matches the names of a test's folder and file.
chosen="counts_once_at_its_size and (perf or multi or inject) and live or every_kind_of_frame and read and program"
chosen+=" or sudden_end and kill and 9 or threads_option or gets_its_signals or each_copy and new and perf or kernel_fills"
chosen+=" or nearest_limit or exec_of_python_is and perf or seccomp_filter_that and perf"
chosen+=" or that_leaks_is_blamed and (perf or multi and parent) or grows_and_moves and perf"
chosen+=" or a_call_fills and (populate or lock) or events_were_lost and read"
chosen+=" or object_allocator_counts and PyMem or stopped_in_the_patched and handler-2 or working_machine and perf"
chosen+=" or main_thread_has_exited and not inject or smallest_set and perf"
chosen+=" or without_torch and (perf or inject) or scan_needs_no_bpf or start_later_are_watched"
chosen+=" or kind_of_resource and (unmapped or segments or pipes or tcp) and not inject or wait_on_a_socket"
((${#tests[@]})) || tests=(-k "$chosen")

command="python3 -B -m pytest --color=no $(printf '%q ' "${tests[@]}")"
command+=" && python3 -B -m pytest --color=no tests/guest/in_oom.py tests/guest/in_lockdown.py"
[[ ${2:-} != --run ]] || command=$3

# `system` is the host's directory that becomes the guest's root, and `files` has the kernel and its modules.
if [[ $kernel == arm64-* ]]; then
    system=$(scripts/arm64-root.sh guest)
    files=$system
    image=$(echo "$files"/boot/vmlinuz-*)
    [[ $kernel == arm64-4k ]] || image=$(scripts/arm64-kernel.sh) files=$scratch
    mkdir -p "$system"/{host,proc,sys,run} "$system$PWD"
    binds="/host$system: /host:/host /host$PWD:$PWD /host$PWD/build/arm64:$PWD/build"
    # The processor has pointer authentication, branch protection and SVE.
    machine=(qemu-system-aarch64 -machine virt -cpu "max,pauth-impdef=on,sve-max-vq=2")
    console=ttyAMA0 minutes=90
else
    (cd "$scratch" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$kernel" && dpkg -x ./*.deb kernel)
    system='' files=$scratch/kernel binds=''
    image=$(echo "$files"/boot/vmlinuz-*)
    machine=(qemu-system-x86_64 -cpu max)
    console=ttyS0 minutes=20
fi

initrd=$scratch/initrd
mkdir -p "$initrd/host"
cp "$system/bin/busybox" "$initrd"
{
    echo '#!/busybox sh'
    for module in virtio_ring virtio virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci netfs fscache 9pnet \
        9pnet_virtio 9p; do
        file=$(find "$files" -name "$module.ko*")
        [[ $file ]] || continue # built in
        xzcat --force "$file" >"$initrd/$module.ko"
        echo "/busybox insmod /$module.ko"
    done
    echo "/busybox date -s @$(date +%s) >/dev/null"
    printf 'root=%q binds=%q\n' "/host$system" "$binds"
    cat <<'INIT'
/busybox mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 host /host
for pair in $binds; do /busybox mount -o bind ${pair%:*} $root${pair#*:}; done
for pair in proc:proc sysfs:sys devtmpfs:dev tmpfs:run cgroup2:sys/fs/cgroup \
    securityfs:sys/kernel/security; do /busybox mount -t ${pair%:*} none $root/${pair#*:}; done
echo +memory +pids >$root/sys/fs/cgroup/cgroup.subtree_control
/busybox ip link set lo up
/busybox mkdir $root/dev/pts $root/dev/shm $root/run/tmp
/busybox mount -t devpts none $root/dev/pts
/busybox cp /test $root/run/test
/busybox chroot $root /bin/bash /run/test
/busybox poweroff -f
INIT
} >"$initrd/init"
chmod +x "$initrd/init"
cat >"$initrd/test" <<TEST
export PATH=/usr/sbin:/usr/bin:/sbin:/bin TMPDIR=/run/tmp
cd $(printf %q "$PWD") && echo "\$(uname -srm), with pages of \$(getconf PAGESIZE) bytes" && ($command) && echo VM-PASSED
TEST
(cd "$initrd" && find . | cpio --quiet -o -H newc) >"$scratch/initrd.cpio"

timeout "${minutes}m" "${machine[@]}" -accel tcg -m 4G -nic none -display none -serial stdio -no-reboot \
    -kernel "$image" -initrd "$scratch/initrd.cpio" \
    -append "console=$console quiet panic=-1 preempt=full pyheapbpf.guest=1" \
    -virtfs local,path=/,security_model=none,readonly=on,multidevs=remap,mount_tag=host </dev/null |
    tee "$scratch/log"
grep -q VM-PASSED "$scratch/log"
