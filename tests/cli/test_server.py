"""--listen, tested with the real clients: go tool pprof, Prometheus and wrk."""

import contextlib
import gzip
import http.client
import json
import re
import socket
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path

import pytest
import yaml
from harness import MIB, RELEASE, ROOT, SYSTEM_PYTHON, go_pprof, output_of, run
from timeouts import TIMEOUT, run_command, wait_for

DAEMONSET = ROOT / "packaging/deploy/daemonset.yaml"
SOURCE = """
def leak(): kept.append(b"x" * (64 * MIB))
def waste(): [libc.free(libc.malloc(16 * MIB)) for _ in range(16)]
def in_worker():
    os.wait() if os.fork() else (time.sleep(0.5), waste(), os._exit(0))
def drip():
    end = time.monotonic() + 3
    while time.monotonic() < end:
        kept.append(libc.malloc(MIB)), libc.free(libc.malloc(MIB)), time.sleep(0.002)
    return len(kept)
"""


def open_url(url):
    """Like urlopen(), with a timeout, and without any proxy that the environment names."""
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=TIMEOUT)


class Served:
    def __init__(self, lab, *flags, address="0", **options):
        self.target = lab.target(SOURCE, env={"RANK": "2"})
        self.profiler = lab.attach(self.target, "--listen", address, *flags, **options)
        self.profiler.wait_for_log("^listening")
        start = re.search(r"^listening at http://\S+:(\d+)/ .*/\?token=(\w{32})$", self.profiler.log, re.M)
        self.port, self.token = int(start[1]), start[2]
        self.url = f"http://127.0.0.1:{self.port}"

    def request(self, path, method="GET", body=None, **headers):
        with contextlib.closing(
            http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT)
        ) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return response.status, response.read().decode(errors="replace")

    def status_for(self, user, path):
        code = f"import http.client as h; c = h.HTTPConnection('127.0.0.1', {self.port}, timeout={TIMEOUT})"
        code += f"; c.request('GET', {path!r}); print(c.getresponse().status)"
        return int(output_of(SYSTEM_PYTHON, "-c", code, user=user, cwd="/"))

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), TIMEOUT)


def pprof_rows(url, *flags):
    command = ["go", "tool", "pprof", "-top", "-unit=B", "-nodefraction=0", *flags, url]
    top = output_of(*command, stderr=subprocess.DEVNULL)
    return re.search(r"^Type: (\w+)", top, re.M)[1], {
        name: int(size) for size, name in re.findall(r"(\d+)B +[\d.]+%  (\S+)$", top, re.M)
    }


def test_go_pprof_reads_both_profiles(lab, monkeypatch):
    monkeypatch.setenv("PPROF_TMPDIR", str(lab.directory))
    served = Served(lab)
    served.target.call("leak"), served.target.call("waste"), served.target.call("in_worker")
    kind, rows = pprof_rows(f"{served.url}/debug/pprof/heap?gc=1")
    assert (kind, rows["leak"]) == ("inuse_space", pytest.approx(64 * MIB, rel=0.05))
    kind, rows = pprof_rows(f"{served.url}/debug/pprof/allocs")
    assert (kind, rows["waste"]) == ("alloc_space", pytest.approx(512 * MIB, rel=0.05))
    raw = go_pprof("-raw", max(lab.directory.glob("pprof.*.pb.gz")))
    assert "alloc_objects/count alloc_space/bytes[dflt] inuse_objects/count inuse_space/bytes\n" in raw
    assert (
        "PeriodType: space bytes" in raw and "Duration" not in raw and "pid" not in raw and "rank:[2]" in raw
    )
    assert served.request("/debug/pprof/heap?seconds=5")[0] == 400
    status, page = served.request("/")
    assert status == 200 and '"function":"leak"' in page
    served.profiler.stop()


SCRAPED = "/metrics", "/debug/pprof/heap", "/debug/pprof/allocs"


def test_on_loopback_the_report_is_for_root_the_caller_of_sudo_and_the_token(lab, monkeypatch):
    monkeypatch.setenv("SUDO_UID", "1"), monkeypatch.setenv("SUDO_GID", "1")
    served = Served(lab)
    assert [served.status_for(user, "/") for user in (0, 1, "nobody")] == [200, 200, 403]
    tokens = served.token, served.token[:-1], served.token[::-1], ""
    for path in "/", "/page-data":
        assert [served.status_for("nobody", f"{path}?token={token}") for token in tokens] == [
            200,
            403,
            403,
            403,
        ]
    assert {served.status_for("nobody", path) for path in SCRAPED} == {200}


def test_on_loopback_a_foreign_host_is_refused(lab):
    """A web page can point its own name at 127.0.0.1, and then read what the browser fetches from there."""
    served = Served(lab)
    for path in f"/?token={served.token}", *SCRAPED:
        for host in "localhost", "127.0.0.1:9", f"[::1]:{served.port}":
            assert served.request(path, Host=host)[0] == 200
        for host in "example.invalid", f"localhost.example.invalid:{served.port}", "192.0.2.1":
            assert served.request(path, Host=host)[0] == 403


def test_off_loopback_even_root_needs_the_token_and_scrapers_need_nothing(lab):
    served = Served(lab, address="0.0.0.0:0")
    paths = "/", f"/?token={served.token}", *SCRAPED
    assert [served.request(path, Host="node.invalid")[0] for path in paths] == [403, 200, 200, 200, 200]


def test_scrapers_get_no_source_text_and_no_names_of_variables(lab):
    served = Served(lab, "--view", "holders", "-i", "0.2", "-o", lab.directory / "heap")
    served.target.call("leak")
    wait_for(lambda: all(word in served.request("/")[1] for word in ("kept.append", ".kept")), "the report")
    for path in SCRAPED:
        with open_url(served.url + path) as answer:
            body = answer.read() if path == "/metrics" else gzip.decompress(answer.read())
        assert b"target.py" in body and not re.search(rb"\.kept|kept\.append|64 \* MIB", body)


def test_the_daemonset_outlasts_memory_pressure():
    parts = {
        part["kind"]: part["spec"] for part in yaml.safe_load_all(DAEMONSET.read_text()) if "spec" in part
    }
    priority = parts["DaemonSet"]["template"]["spec"]["priorityClassName"]
    assert priority == "system-node-critical"
    assert priority in parts["ResourceQuota"]["scopeSelector"]["matchExpressions"][0]["values"]


def test_prometheus_scrapes_it_with_the_shipped_settings(lab, monkeypatch):
    monkeypatch.setenv("PYHEAPBPF_HOST", 'a"b\\c\nd')
    served = Served(lab)
    served.target.call("leak")
    run_command(["promtool", "check", "metrics"], input=served.request("/metrics")[1], text=True, check=True)
    deploy = ROOT / "packaging/deploy"
    settings = (deploy / "prometheus.yml").read_text().replace("localhost:9464", f"127.0.0.1:{served.port}")
    settings = settings.replace("alerts.yml", str(deploy / "alerts.yml")).replace(
        "interval: 1m", "interval: 1s"
    )
    (lab.directory / "prometheus.yml").write_text(settings)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    lab.spawn(
        [
            "prometheus",
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            f"--web.listen-address={address}",
        ],
        cwd=lab.directory,
        stderr=subprocess.DEVNULL,
    )

    def query(expression):
        url = f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
        with (
            contextlib.suppress(OSError),
            open_url(url) as answer,
        ):
            return json.load(answer)["data"]["result"]

    [series] = wait_for(lambda: query("pyheapbpf_process_live_bytes"), "a scrape")
    assert float(series["value"][1]) == pytest.approx(64 * MIB, rel=0.05)
    assert [series["metric"][key] for key in ("process", "rank", "host")] == [
        "target.py",
        "2",
        r"a\x22b\c\x0ad",
    ]
    for name in set(re.findall(r"pyheapbpf_\w+", (deploy / "alerts.yml").read_text())):
        assert query(name), name


def test_the_alerts_fire_when_they_should():
    output_of("promtool", "test", "rules", Path(__file__).with_name("alerts_test.yml"))


def test_systemd_accepts_the_unit(tmp_path):
    unit = (ROOT / "packaging/systemd/pyheapbpf@.service").read_text()
    instance = tmp_path / "pyheapbpf@user.slice.service"
    instance.write_text(unit.replace("ExecStart=pyheapbpf", f"ExecStart={RELEASE}"))
    assert output_of("systemd-analyze", "verify", "--man=no", instance, stderr=subprocess.STDOUT) == ""


def test_under_load_no_event_is_lost(lab):
    served = Served(lab, "--inject")
    loads = [
        lab.spawn(["wrk", "-t1", "-c100", "-d3s", "--timeout=60s", served.url + path], stdout=subprocess.PIPE)
        for path in ("/metrics", "/debug/pprof/heap")
    ]
    blocks = served.target.call("drip")
    for load in loads:
        said = load.communicate()[0]
        assert (
            int(re.search(r"(\d+) requests in", said)[1]) > 100
            and "errors" not in said
            and "Non-2xx" not in said
        )
    profile = served.profiler.stop()
    assert profile.lost == 0 and profile.under("drip", "malloc") == pytest.approx(blocks * MIB, abs=4 * MIB)


def test_bad_requests_are_refused_and_idle_ones_keep_nobody_out(lab):
    served = Served(lab)
    descriptors = Path(f"/proc/{served.profiler.process.pid}/fd")
    assert served.request("/../etc/passwd")[0] == 404
    assert served.request("/metrics", "HEAD") == (200, "")
    assert served.request("/metrics", "POST")[0] in (405, 501)
    assert served.request("/metrics", body="x")[0] == 413
    for request in (
        b"\x00\xff nonsense\r\n\r\n",
        b"GET /" + b"a" * 20_000,
        b"GET / HTTP/1.1\r\n" + b"A: b\r\n" * 5000,
    ):
        with served.connect() as client:
            client.sendall(request)
            assert re.match(rb"HTTP/1.\d 4", client.recv(100))

    before = len(list(descriptors.iterdir()))
    with contextlib.ExitStack() as stack:
        for _ in range(400):
            slowest = stack.enter_context(served.connect())
        assert served.request("/metrics")[0] == 200
        assert len(list(descriptors.iterdir())) < before + 270
        served.target.call("leak")
        # This client keeps sending, so an idle timeout cannot close it. Only a deadline for the request can.
        slowest.settimeout(0.2)

        def is_hung_up_on():
            with contextlib.suppress(TimeoutError):
                with contextlib.suppress(ConnectionError):
                    slowest.send(b"G"), slowest.recv(1)
                return True

        wait_for(is_hung_up_on, "the deadline")
        wait_for(lambda: len(list(descriptors.iterdir())) <= before + 8, "the descriptors")
    assert served.profiler.stop().under("leak") >= 64 * MIB


def test_a_port_in_use_is_reported_before_the_attach(lab):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = run("-p", lab.target("").pid, "--listen", f"localhost:{taken.getsockname()[1]}")
    assert result.returncode == 1
    assert re.fullmatch(
        r"pyheapbpf: cannot listen at http://127.0.0.1:\d+/: Address already in use; .*\n", result.stderr
    )
