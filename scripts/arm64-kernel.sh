#!/usr/bin/env bash
# Prints the path of a cached arm64 kernel with 64 KiB pages, which Debian does not package, and first builds it
# from Debian's source if need be. That takes about ten minutes. It has only what the guest tests use.
set -euo pipefail
cd "$(dirname "$0")/.."

image=${XDG_CACHE_HOME:-$HOME/.cache}/pyheapbpf/arm64-64k/Image
wanted=(
    ARM64_64K_PAGES ARM64_VA_BITS_48 ARM64_HW_AFDBM ARM64_PTR_AUTH ARM64_BTI ARM64_TAGGED_ADDR_ABI ARM64_SVE
    SMP PREEMPT HIGH_RES_TIMERS UNIX98_PTYS
    PRINTK TTY SERIAL_AMBA_PL011 SERIAL_AMBA_PL011_CONSOLE BLK_DEV_INITRD DEVTMPFS
    BINFMT_ELF BINFMT_SCRIPT COREDUMP PROC_FS SYSFS TMPFS SYSVIPC POSIX_MQUEUE CROSS_MEMORY_ATTACH CHECKPOINT_RESTORE
    INOTIFY_USER SECCOMP SECURITY SECURITYFS SECURITY_LOCKDOWN_LSM TRANSPARENT_HUGEPAGE TRANSPARENT_HUGEPAGE_MADVISE
    CGROUPS MEMCG CGROUP_PIDS NAMESPACES PID_NS USER_NS IPC_NS NET_NS UTS_NS SCHEDSTATS DEBUG_KERNEL
    NET UNIX INET PCI PCI_HOST_GENERIC VIRTIO_MENU VIRTIO_PCI NET_9P NET_9P_VIRTIO NETWORK_FILESYSTEMS 9P_FS
    BLOCK BLK_DEV VIRTIO_BLK EXT4_FS
    PERF_EVENTS BPF_SYSCALL BPF_JIT FTRACE UPROBE_EVENTS DEBUG_INFO_DWARF4 DEBUG_INFO_BTF
)

if [[ ! -f $image ]]; then
    echo "Building an arm64 kernel with 64 KiB pages" >&2
    scripts/packages.sh cross kernel >&2
    source=$(mktemp -d)
    trap 'rm -rf "$source"' EXIT
    tar -xf /usr/src/linux-source-6.12.tar.xz -C "$source" --strip-components=1
    printf 'CONFIG_%s=y\n' "${wanted[@]}" >"$source/wanted"
    build=(make -s -C "$source" -j"$(nproc)" ARCH=arm64 CROSS_COMPILE=aarch64-linux-gnu-)
    "${build[@]}" KCONFIG_ALLCONFIG=wanted allnoconfig >&2
    if grep -vxFf "$source/.config" "$source/wanted" >&2; then
        echo "$0: the kernel's configuration lacks the options above" >&2
        exit 1
    fi
    "${build[@]}" Image >&2
    install -D "$source/arch/arm64/boot/Image" "$image"
fi
echo "$image"
