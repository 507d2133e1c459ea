#!/usr/bin/env bash
# Installs whichever Debian or Ubuntu packages are missing for the named jobs, which are listed below.
set -euo pipefail

wanted=()
for job in "$@"; do
    case $job in
    build)
        wanted+=(make g++ libc6-dev clang pkg-config libbpf-dev libelf-dev libdw-dev libcapstone-dev libevent-dev libglib2.0-dev)
        wanted+=(libjson-c-dev libprotobuf-c-dev protobuf-c-compiler zlib1g-dev libbz2-dev liblzma-dev dpkg-dev)
        wanted+=(libncurses-dev esbuild)
        # Up to 24.04, Ubuntu has bpftool only among its kernel tools.
        if grep -qE '^UBUNTU_CODENAME=(jammy|noble)' /etc/os-release; then
            wanted+=(linux-tools-generic)
        else
            wanted+=(bpftool)
        fi
        ;;
    demo) wanted+=(python3 python3-numpy libdevel-nytprof-perl) ;;
    test)
        wanted+=(libcmocka-dev python3-dev python3-pytest python3-pytest-xdist python3-greenlet binutils sudo util-linux mount)
        wanted+=(libjemalloc2 libtcmalloc-minimal4 libmimalloc2.0 python3-venv bash-completion man-db procps)
        wanted+=(python3-yaml e2fsprogs)
        ;;
    packages) wanted+=(git lintian zsh fish debootstrap debian-archive-keyring) ;;
    peers) wanted+=(golang-go chromium chromium-driver python3-selenium fonts-dejavu-core tmux gdb wrk prometheus systemd podman runc) ;;
    node) command -v npm >/dev/null || wanted+=(nodejs npm) ;;
    fuzz) wanted+=(libclang-rt-dev) ;;
    systems) wanted+=(musl-tools lld llvm libffi-dev debootstrap debian-archive-keyring xz-utils) ;;
    frameworks) wanted+=(iproute2) ;;
    bench) wanted+=(gdb) ;;
    cpython) wanted+=("libpython$(/usr/bin/python3 -V | grep -o '3\.[0-9]*')-testsuite") ;;
    lint) wanted+=(git clang-format clang-tidy shellcheck) ;;
    vm) wanted+=(qemu-system-x86 busybox-static cpio xz-utils) ;;
    cross) wanted+=(g++-aarch64-linux-gnu qemu-user mmdebstrap debian-archive-keyring) ;;
    arm64-vm) wanted+=(qemu-system-arm cpio xz-utils) ;;
    kernel) wanted+=(linux-source-6.12 flex bison bc pahole) ;;
    *)
        echo "$0: there is no job called $job" >&2
        exit 2
        ;;
    esac
done

if ! command -v apt-get >/dev/null; then
    echo "$0: this is not Debian or Ubuntu; make sure that you have the equivalents of: ${wanted[*]}" >&2
    exit 0
fi

missing=()
for package in "${wanted[@]}"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
done
if ((${#missing[@]})); then
    echo "Installing ${missing[*]}"
    as_root=()
    ((EUID == 0)) || as_root=(sudo)
    # The prometheus package would start a server on every address, now and at each boot. The tests start their own.
    if [[ " ${missing[*]} " == *" prometheus "* ]]; then
        echo "Masking prometheus.service; \`systemctl unmask prometheus\` undoes that"
        "${as_root[@]}" mkdir -p /etc/systemd/system
        [[ -e /etc/systemd/system/prometheus.service ]] || "${as_root[@]}" ln -s /dev/null /etc/systemd/system/prometheus.service
    fi
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
fi
