"""Where registry traffic may go. Tenants pick the image names, and registries pick the redirects."""

import ipaddress
import socket
from functools import lru_cache

IPAddress = ipaddress.IPv4Address | ipaddress.IPv6Address
_PRIVATE = [ipaddress.ip_network(each) for each in ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7")]
_FORBIDDEN = [ipaddress.ip_network(each) for each in ("0.0.0.0/8", "fd00:ec2::/32")]  # The second holds AWS's metadata.


def literal(name: str) -> IPAddress | None:
    """The address that a host name spells, in any form that a resolver or a proxy would take for one."""
    try:
        address = ipaddress.ip_address(name.strip("[]"))
    except ValueError:
        try:
            return ipaddress.IPv4Address(socket.inet_aton(name.removesuffix(".")))
        except (OSError, ValueError):
            return None
    return getattr(address, "ipv4_mapped", None) or address


@lru_cache(maxsize=256)
def is_forbidden(name: str) -> bool:
    address = literal(name)
    return address is not None and (
        address.is_link_local
        or address.is_unspecified
        or address.is_multicast
        or any(address in net for net in _FORBIDDEN)
    )


def is_loopback(name: str) -> bool:
    address = literal(name)
    return address.is_loopback if address else f".{name.removesuffix('.')}".endswith(".localhost")


@lru_cache(maxsize=256)
def is_local(name: str) -> bool:
    """`localhost`, or a loopback or private address. Other names are not looked up."""
    address = literal(name)
    return is_loopback(name) or (address is not None and any(address in network for network in _PRIVATE))


def refusal(name: str, *, chosen_by_registry: bool, registry_is_local: bool) -> str | None:
    if is_forbidden(name):
        return f"{name} is a link-local, unspecified or multicast address, which kuik never connects to"
    if chosen_by_registry and is_local(name) and not registry_is_local:
        return f"the registry points to the local address {name}, and is not on such an address itself"
    return None
