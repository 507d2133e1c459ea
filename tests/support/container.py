"""Runs a command as a container engine would: in new namespaces, on an overlay of a system's files."""

from harness import ROOT

# A script to run in the new mount namespace. Its arguments are: IMAGE SCRATCH SHARED SHARED COMMAND...
ENTER = """
image=$1 scratch=$2 && root=$scratch/root
mount -t tmpfs none "$scratch" && mkdir "$scratch/upper" "$scratch/work" "$root"
mount -t overlay -o "lowerdir=$image,upperdir=$scratch/upper,workdir=$scratch/work" none "$root"
for shared in /dev /sys "$3" "$4"; do
    mkdir -p "$root$shared" && mount --rbind "$shared" "$root$shared"
done
mount -t proc none "$root/proc" && mkdir "$root/old" && cd "$root"
pivot_root . old && umount -l /old
shift 4 && exec "$@"
"""
NAMESPACES = ["unshare", "--pid", "--mount", "--ipc", "--uts", "--net", "--fork", "--kill-child"]


def container(lab, image):
    """Returns a prefix that runs a command in a container, where the lab and build/ keep their paths."""
    scratch = lab.directory.with_name(f"{lab.directory.name}-layers{len(lab.processes)}")
    scratch.mkdir(exist_ok=True)
    return [*NAMESPACES, "sh", "-ec", ENTER, "sh", image, scratch, lab.directory, ROOT / "build"]


def with_capabilities(*names, user="nobody"):
    """Returns a prefix that runs a command as an ordinary user who has only these capabilities."""
    listed = ",".join(["-all", *(f"+{name}" for name in names)])
    identity = [f"--reuid={user}", "--regid=nogroup", "--clear-groups"]
    return ["setpriv", *identity, f"--inh-caps={listed}", f"--ambient-caps={listed}"]
