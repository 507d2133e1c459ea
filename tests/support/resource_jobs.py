"""Jobs that leak what the kernel keeps for them. Each has step(), and "# fix" on the line to fix."""

import mmap
from dataclasses import dataclass

from harness import line_number

IMPORTS = """
import mmap, resource, socket, subprocess, tempfile
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
data, never = b"x" * 100_000, threading.Event()
libc.shmat.restype = c_void_p
"""
# The job gets a /dev/shm and System V segments of its own, which go away with it.
PRIVATE_SHM = (
    "unshare",
    "--mount",
    "--ipc",
    "sh",
    "-c",
    'mount -t tmpfs -o size=$0 none /dev/shm && exec "$@"',
)


@dataclass
class Job:
    kind: str
    step_bytes: int  # what each step adds, or about that
    source: str
    detail: str  # a pattern
    how: str = "created"
    holder: str | None = None

    def is_named_by(self, leak, script):
        kept_at = leak["kept_at"] or {}
        return (leak["kind"], leak["holder"], kept_at.get("how"), kept_at.get("line")) == (
            self.kind,
            self.holder,
            self.how,
            line_number(script, "# fix"),
        )


JOBS = {
    "files": Job(
        "tmpfs files",
        102_400,
        """
os.mkdir("/dev/shm/run")
def step(number):
    with open(f"/dev/shm/run/{number}.part", "wb", 0) as file:
        file.write(b"header")
        file.write(data)  # fix
    os.rename(file.name, file.name[:-5])
""",
        r"tmpfs files in /dev/shm/run, ",
    ),
    "log": Job(
        "tmpfs files",
        100_000,
        """
log = open("/dev/shm/log", "ab")
log.write(data * 100)
def step(number):
    log.write(data)  # fix
""",
        r"^1 tmpfs file, /dev/shm/log$",
        holder="log",
    ),
    "unmapped": Job(
        "tmpfs files",
        102_400,
        """
def step(number):
    with open(f"/dev/shm/{number}", "w+b") as file:
        file.truncate(len(data))
        with mmap.mmap(file.fileno(), 0) as view:
            view[:] = data  # fix
""",
        r"tmpfs files in \S*/dev/shm, ",
    ),
    "one page": Job(
        "tmpfs files",
        mmap.PAGESIZE,
        """
def step(number):
    for part in range(8):
        with open(f"/dev/shm/{number}.{part}", "w+b") as file:
            file.truncate(1)
            with mmap.mmap(file.fileno(), 0) as view:
                view[0] = 1  # fix
""",
        r"tmpfs files in \S*/dev/shm, ",
    ),
    "deleted": Job(
        "tmpfs files",
        102_400,
        """
def step(number):
    file = tempfile.TemporaryFile(dir="/dev/shm", buffering=0)
    file.write(data)
    kept.append(file)  # fix
""",
        r"deleted tmpfs files in /dev/shm",
        "stored",
        "kept",
    ),
    "memfds": Job(
        "tmpfs files",
        102_400,
        """
def step(number):
    fd = os.memfd_create("frames")
    os.posix_fallocate(fd, 0, len(data))  # fix
""",
        r'memfds named "frames"',
    ),
    "segments": Job(
        "tmpfs files",
        102_400,
        """
def step(number):
    address = libc.shmat(libc.shmget(0, len(data), 0o600), None, 0)
    ctypes.memset(address, 1, len(data))  # fix
    libc.shmdt(c_void_p(address))
""",
        r"System V segments",
    ),
    "unix": Job(
        "sockets",
        102_000,
        """
def step(number):
    client, server = socket.socketpair()
    server.sendall(data), server.close()
    kept.append(client)  # fix
""",
        r"Unix sockets with .* unread",
        "stored",
        "kept",
    ),
    "tcp": Job(
        "sockets",
        103_000,
        """
listener = socket.create_server(("127.0.0.1", 0))
listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 200_000)
def step(number):
    client = socket.create_connection(listener.getsockname())
    server = listener.accept()[0]
    client.sendall(data), client.close()
    kept.append(server)  # fix
""",
        r"TCP sockets with .* unread",
        "stored",
        "kept",
    ),
    "pipes": Job(
        "pipes",
        61_440,
        """
def step(number):
    reader, writer = os.pipe()  # fix
    os.write(writer, data[:60_000]), os.close(writer)
""",
        r"pipes with .* unread",
    ),
    "threads": Job(
        "threads",
        140_000,
        """
def handle():
    request = os.urandom(100_000)
    never.wait()
def step(number):
    threading.Thread(target=handle, daemon=True).start()  # fix
""",
        r"threads of about",
    ),
    "idle threads": Job(
        "threads",
        37_000,
        """
def step(number):
    threading.Thread(target=never.wait, daemon=True).start()  # fix
""",
        r"threads of about",
    ),
    "helpers": Job(
        "child processes",
        2_500_000,
        """
def step(number):
    helper = subprocess.Popen(["perl", "-e", "vec($kept, 2e6, 8) = 1; <STDIN>"], stdin=subprocess.PIPE)  # fix
    kept.append(helper), time.sleep(0.2)
""",
        r"child processes \(perl\)",
        holder="kept",
    ),
    "forks": Job(
        "child processes",
        5_000_000,
        """
def step(number):
    if not os.fork():  # fix
        own = os.urandom(4_000_000)
        time.sleep(600)
    time.sleep(0.3)
""",
        r"child processes \(python3",
    ),
}
