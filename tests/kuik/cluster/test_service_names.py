"""Names of Services resolve through the API server, and all others as on a node."""

import asyncio
import contextlib

import aiohttp
import pytest

from kuik.cluster.service_names import ServiceNames
from kuik.credentials.clouds.service_proxy import keep_proxy_addresses
from kuik.registry.http.resolving import ServiceResolver
from tests.support.memory_api import MemoryApi

pytestmark = pytest.mark.looptime
NODES_DNS = {
    "mirror.corp": "203.0.113.1",
    "squid.tools": "203.0.113.2",
    "earlier.tools": "203.0.113.4",
    "far.example.com": "203.0.113.3",
}


class NodesDns:
    async def resolve(self, host, port, family):
        if host == "slow.tools":
            await asyncio.sleep(30)
        if host[0].isdigit() or host in NODES_DNS:
            return [{"host": NODES_DNS.get(host, host)}]
        raise OSError(None, "Domain name not found")


def service(api, key, **spec):
    namespace, name = key.split("/")
    api.put("services", {"metadata": {"name": name, "namespace": namespace}, "spec": spec})


@pytest.fixture
def api():
    return MemoryApi()


@pytest.fixture
def names(api):
    for number, key in enumerate(("kuik/old", "corp/mirror", "tools/squid", "tools/slow", "tools/earlier"), 1):
        service(api, key, clusterIPs=[f"10.96.0.{number}"])
    service(api, "tools/alias", externalName="far.example.com")
    service(api, "tools/inner", externalName="old.kuik.svc.cluster.local")
    service(api, "store/zot", clusterIPs=["None"])
    endpoints = [
        {"addresses": [f"10.244.0.{number}"], "hostname": f"zot-{number}", "conditions": {"ready": number < 3}}
        for number in (1, 2, 3)
    ]
    api.put("endpointslices", {"metadata": {"name": "zot-x", "namespace": "store"}, "endpoints": endpoints})
    return ServiceNames(api, "kuik", lambda host: host == "earlier.tools")


@contextlib.contextmanager
def watching(names):
    """Not in the fixture, since the loop's clock turns virtual only after that."""
    task = asyncio.create_task(names.informer.run())
    yield
    task.cancel()


async def addresses(names, host):
    resolver = ServiceResolver(NodesDns(), names, {"squid.tools"})
    with watching(names):
        async with asyncio.timeout(2):
            return [each["host"] for each in await resolver.resolve(host)]


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        ("old", ["10.96.0.1"]),
        ("old.kuik", ["10.96.0.1"]),
        ("old.kuik.svc", ["10.96.0.1"]),
        ("old.kuik.svc.cluster.local.", ["10.96.0.1"]),
        ("old.kuik.svc.prod.example", ["10.96.0.1"]),
        ("mirror.corp", ["203.0.113.1"]),
        ("mirror.corp.svc", ["10.96.0.2"]),
        ("squid.tools", ["10.96.0.3"]),
        ("earlier.tools", ["10.96.0.5"]),
        ("inner.tools.svc", ["10.96.0.1"]),
        ("zot-2.zot.store", ["10.244.0.2"]),
        ("slow.tools", ["10.96.0.4"]),
        ("alias.tools.svc", ["203.0.113.3"]),
        ("zot.store.svc", ["10.244.0.1", "10.244.0.2"]),
        ("zot-2.zot.store.svc.cluster.local", ["10.244.0.2"]),
    ],
)
async def test_each_form_of_a_name(names, host, expected):
    assert await addresses(names, host) == expected


async def test_the_api_server_may_be_down_or_forbid_the_list(names, api):
    await addresses(names, "old")
    api.cut()
    assert await addresses(names, "old") == ["10.96.0.1"]
    with pytest.raises(OSError, match="not found"):
        await addresses(names, "absent.kuik.svc")

    api = MemoryApi()
    api.forbidden.add(("services", None))
    refused = ServiceNames(api, "kuik", lambda _: False)
    assert await addresses(refused, "mirror.corp") == ["203.0.113.1"]
    with pytest.raises(OSError, match="cannot look Services up"):
        await addresses(refused, "old.kuik.svc")


async def test_the_real_resolver_takes_a_services_addresses(names, api):
    service(api, "kuik/dual", clusterIPs=["10.96.0.9", "fd00::9"])
    resolver = ServiceResolver(aiohttp.AsyncResolver(nameservers=["127.0.0.1"]), names, ())
    with watching(names):
        results = await resolver.resolve("dual.kuik.svc", 5000, 0)
    await resolver.close()
    assert [(each["host"], each["port"]) for each in results] == [("10.96.0.9", 5000), ("fd00::9", 5000)]


async def test_the_clouds_libraries_get_the_address_of_a_proxy_and_follow_it(names, api):
    environment = {"HTTPS_PROXY": "http://user:pass@squid.tools:3128", "http_proxy": "proxy.corp.example:80"}
    keeping = asyncio.create_task(keep_proxy_addresses(names, environment))
    with watching(names):
        await asyncio.sleep(1)
        assert environment == {"HTTPS_PROXY": "http://user:pass@10.96.0.3:3128", "http_proxy": "proxy.corp.example:80"}
        service(api, "tools/squid", clusterIPs=["10.96.7.7"])
        await asyncio.sleep(15)
    keeping.cancel()
    assert environment["HTTPS_PROXY"] == "http://user:pass@10.96.7.7:3128"
