"""The hand-over is timed on a virtual clock in `test_leadership.py`. Here it meets a real Lease and real signals."""

import signal

from tests.support.lab import metric, until
from tests.support.objects import monitor

LEASE = "/apis/coordination.k8s.io/v1/namespaces/kuik-system/leases/reconciler.kuik.enix.io"


def leads(process):
    return metric(process, "kuik_leader") == 1


def pair(lab):
    processes = [lab.reconciler("--leader-elect") for _ in range(2)]
    until(lambda: any(map(leads, processes)))
    return sorted(processes, key=leads, reverse=True)


def test_a_clean_stop_releases_the_lease_and_only_the_leader_exports_resources(lab):
    leader, standby = pair(lab)
    lab.create(monitor())
    until(lambda: metric(leader, "kuik_images_tracked") == 0)
    assert (metric(standby, "kuik_images_tracked"), leads(standby)) == (None, False)
    assert leader.child.stop(signal.SIGTERM) == 0
    assert "released the Lease" in leader.child.log.read_text()
    until(lambda: metric(standby, "kuik_images_tracked") == 0)
    assert lab.request("GET", LEASE)["spec"]["leaseTransitions"] == 1


def test_a_leader_frozen_past_its_lease_comes_back_as_a_standby(lab):
    leader, standby = pair(lab)
    leader.child.popen.send_signal(signal.SIGSTOP)
    until(lambda: leads(standby))
    holder = lab.request("GET", LEASE)["spec"]["holderIdentity"]
    leader.child.popen.send_signal(signal.SIGCONT)
    until(lambda: not leads(leader))
    assert (leads(standby), lab.request("GET", LEASE)["spec"]["holderIdentity"]) == (True, holder)
