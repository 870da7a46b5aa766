"""A job's owner can neither read a key nor touch a lease or a verdict."""

from tests.lab.steps import start

CALL = """
import http.client, ssl, sys
host, port, path, key = sys.argv[1:]
context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
if key:
    context.load_cert_chain(key)
connection = http.client.HTTPSConnection(host, port, context=context, timeout=5)
connection.request("POST", path, '{"key": "AA=="}')
sys.exit(connection.getresponse().status != 200)
"""
CLIENT_KEY = "/etc/mulligan/keys/client.pem"


def test_keys_and_state_are_roots_and_every_port_wants_a_key(boot):
    cluster = boot("slurm", workers=1)
    _, worker = start(cluster)
    places = ["/etc/mulligan", "/var/lib/mulligan", "/var/log/mulligan", "/run/mulligan"]
    for host in cluster.hosts.values():
        found = host.attempt("find", *places, "-type", "f", "-readable", "-o", "-writable", user="user1").stdout
        assert found.split() == ["/etc/mulligan/mulligan.yaml", "/run/mulligan/clerk"]
    assert worker.run("ls", "/etc/mulligan/keys").split() == ["ca.crt", "client.pem"]
    assert cluster.hosts["login1"].run("ls", "/etc/mulligan/keys").split() == [
        "ca.crt",
        "client.pem",
        "host-login1.pem",
    ]

    # Another cluster's keys have the right names, but not the right signature.
    worker.run("mulligan", "--config-dir", "/tmp/other", "init", "slurm")

    def answers(port, path, key, user="root"):
        return worker.attempt("python3", "-c", CALL, "head", str(port), path, key, user=user).returncode == 0

    for port, path in ((7379, "/v3/kv/range"), (7381, "/acknowledge")):
        assert answers(port, path, CLIENT_KEY)
        assert not answers(port, path, "", user="user1")
        assert not answers(port, path, "/tmp/other/keys/client.pem")
    assert "Run it with sudo" in worker.attempt("mulligan", "status", user="user1").stderr

    def listening(host):
        lines = host.run("ss", "--listening", "--tcp", "--udp", "--numeric", "--processes", "--no-header").splitlines()
        return sorted(line.split()[4] for line in lines if "slurm" not in line)

    assert listening(worker) == []
    assert listening(cluster.head) == [f"{cluster.head.address}:{port}" for port in (7379, 7380, 7381)]
