"""One node: containerd, the kubelet and kube-proxy, in network, mount, PID and UTS namespaces of their own."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path
from typing import NamedTuple

from e2e.local import isolation, network
from tests.support import programs
from tests.support.programs import program

PROXY_MODES = ("nftables", "iptables")
NAMESPACES = ("--net", "--mount", "--pid", "--uts")


class NodeSettings(NamedTuple):
    """What all nodes of a cluster share."""

    count: int
    kubeconfig: Path
    containerd: Path
    proxy_mode: str
    pause_image: str
    certs: Path


class Node:
    """A machine that can be booted and destroyed. Only its static pods and its own files outlive that."""

    def __init__(self, sandbox, number, settings):
        self.sandbox = sandbox
        self.number = number
        self.settings = settings
        self.name = f"node{number}"
        self.static_pods = self._folder("static-pods")
        self.own_files = sandbox.write(f"node-files/{self.name}/.keep", "").parent
        self._link_iptables()

    def boot(self):
        """Starts the node's programs. They end with the calling thread."""
        self._daemons = []
        self._unshare()
        self._mount()
        self._connect()
        self._start_containerd()
        self._start_kubelet()
        self._start_kube_proxy()

    def destroy(self):
        """Kills the node's programs and containers, and removes its link and all that it has stored."""
        # The open file keeps the namespace, whose end would remove the link at some later moment.
        with Path(f"/proc/{self.pid}/ns/net").open():
            # The kernel kills every process of a PID namespace with the first.
            os.kill(self.pid, signal.SIGKILL)
            for child in (self._holder, *self._daemons):
                child.popen.wait(60)
                self.sandbox.children.remove(child)
            network.ip(f"link del {self.name}")
        shutil.rmtree(self._folder("state"))

    def _unshare(self):
        # As a slave, the node sees what the suite mounts in a shared folder, and its own mounts stay inside.
        options = ("--fork", "--kill-child", "--mount-proc", "--propagation=slave")
        # The shell is the first process inside, and so reaps the orphans that containers leave.
        shell = ("sh", "-c", "sleep infinity; exit")
        self._holder = self.sandbox.start(self.name, shutil.which("unshare"), *NAMESPACES, *options, *shell)
        children = Path(f"/proc/{self._holder.popen.pid}/task/{self._holder.popen.pid}/children")
        self.pid = int(self._holder.wait_until("has its first process", children.read_text))
        self._holder.wait_until("has its mounts", lambda: Path(f"/proc/{self.pid}/comm").read_text() == "sh\n")
        self.enter = (shutil.which("nsenter"), f"--target={self.pid}", *NAMESPACES)

    def _folder(self, name):
        return self.sandbox.write(f"{self.name}/{name}/.keep", "").parent

    def _call(self, *command):
        subprocess.run([*self.enter, *map(str, command)], check=True)

    def _start(self, path, *arguments):
        folders = [self.settings.containerd.parent, program("runc").parent, program("nft").parent, self._folder("bin")]
        environment = {
            "PATH": os.pathsep.join([*map(str, folders), os.environ["PATH"]]),
            "LD_LIBRARY_PATH": programs.debian_libraries(),
            "XTABLES_LIBDIR": programs.iptables_extensions(),
        }
        child = self.sandbox.start(f"{self.name}-{path.name}", *self.enter, path, *arguments, environment=environment)
        self._daemons.append(child)
        return child

    def _link_iptables(self):
        """Gives iptables its usual names, which Debian's package only makes when it is installed."""
        for family in ("iptables", "ip6tables"):
            for name in (family, f"{family}-save", f"{family}-restore"):
                (self._folder("bin") / name).symlink_to(program("xtables-nft-multi"))

    def _mount(self):
        isolation.hide_the_machines_tunables(self.sandbox, inside=self.enter)
        self._call("hostname", self.name)
        self._call("mount", "--bind", self.own_files, self.sandbox.write("node-files/own/.keep", "").parent)
        self._call("mount", "--bind", self._folder("state"), "/var/lib")
        for place in ("/run", "/var/log"):
            self._call("mount", "-t", "tmpfs", "tmpfs", place)
        for place in ("/run", "/var/lib"):
            self._call("mount", "--make-rshared", place)

    def _connect(self):
        # busybox cannot name the other end of a veth pair, which the kernel then calls veth0.
        network.ip(
            f"link add name {self.name} type veth",
            f"link set veth0 netns {self.pid}",
            f"link set {self.name} master {network.BRIDGE}",
            f"link set {self.name} up",
            f"route replace {network.pod_subnet(self.number)} via {network.node_address(self.number)}",
        )
        others = set(range(1, self.settings.count + 1)) - {self.number}
        network.ip(
            "link set lo up",
            # The neighbours of a replaced node still remember its MAC address.
            f"link set dev veth0 address {network.mac_address(32 + self.number)}",
            f"addr add {network.node_address(self.number)}/24 dev veth0",
            "link set veth0 up",
            f"route add default via {network.HOST_ADDRESS}",
            *network.bridge_steps("pods", network.pod_gateway(self.number), 16 + self.number),
            *(f"route add {network.pod_subnet(other)} via {network.node_address(other)}" for other in others),
            inside=self.enter,
        )
        self._call("sh", "-c", "echo 1 > /proc/sys/net/ipv4/ip_forward")

    def _start_containerd(self):
        addresses = {
            "type": "host-local",
            "subnet": network.pod_subnet(self.number),
            "gateway": network.pod_gateway(self.number),
            "routes": [{"dst": "0.0.0.0/0"}],
        }
        plugins = [{"type": "bridge", "bridge": "pods", "ipam": addresses}]
        cni = json.dumps({"cniVersion": "0.4.0", "name": "pods", "plugins": plugins})
        config = f"""
            version = 2
            disabled_plugins = ["io.containerd.internal.v1.opt"]
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{self.settings.pause_image}"
            restrict_oom_score_adj = true
            disable_apparmor = true
            disable_hugetlb_controller = true
            cni.bin_dir = "{program("bridge").parent}"
            cni.conf_dir = "{self.sandbox.write(f"{self.name}/cni/pods.conflist", cni).parent}"
            registry.config_path = "{self.settings.certs}"
        """
        file = self.sandbox.write(f"{self.name}/containerd.toml", config)
        child = self._start(self.settings.containerd, "--config", file)
        child.wait_until("listens", Path(f"/proc/{self.pid}/root/run/containerd/containerd.sock").exists)

    def _start_kubelet(self):
        config = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "cgroupsPerQOS": False,
            # Without a cgroup for each pod, the kubelet can crash in this feature when a pod is deleted as it starts.
            "featureGates": {"InPlacePodVerticalScaling": False},
            "enforceNodeAllocatable": [],
            "failSwapOn": False,
            "oomScoreAdj": 0,
            "protectKernelDefaults": True,
            "makeIPTablesUtilChains": False,
            "syncFrequency": "5s",
            "nodeLeaseDurationSeconds": 12,
            "staticPodPath": str(self.static_pods),
            "serializeImagePulls": False,
            "registryPullQPS": 0,
            "clusterDNS": [network.DNS_SERVICE_ADDRESS],
            "clusterDomain": "cluster.local",
            "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},
            "imageGCHighThresholdPercent": 100,
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
        }
        self.kubelet = self._start(
            program("kubelet"),
            f"--kubeconfig={self.settings.kubeconfig}",
            f"--node-ip={network.node_address(self.number)}",
            f"--config={self.sandbox.write(f'{self.name}/kubelet.json', json.dumps(config))}",
        )

    def _start_kube_proxy(self):
        self._start(
            program("kube-proxy"),
            f"--kubeconfig={self.settings.kubeconfig}",
            f"--proxy-mode={self.settings.proxy_mode}",
            # The pods' bridge bypasses netfilter, so an answer from the same node would miss its translation.
            "--masquerade-all",
            "--oom-score-adj=0",
            # The limits of connection tracking belong to the machine.
            "--conntrack-max-per-core=0",
            "--conntrack-tcp-timeout-established=0",
            "--conntrack-tcp-timeout-close-wait=0",
        )
