"""Find which user of this machine opened a connection over loopback."""

import struct
from ipaddress import ip_address
from pathlib import Path

Endpoint = tuple[str, int]


def user_of(client: Endpoint, server: Endpoint) -> int | None:
    """Return the id of the user who owns the client's socket, or None if Linux lists no such socket."""
    for table in Path("/proc/net").glob("tcp*"):
        for line in table.read_text().splitlines()[1:]:
            _, local, remote, _, _, _, _, user, _, inode, *_ = line.split()
            # A socket that no process holds has no inode, and is listed as root's whoever opened it.
            if inode != "0" and (_endpoint(local), _endpoint(remote)) == (client, server):
                return int(user)
    return None


def _endpoint(listed: str) -> Endpoint:
    """Decode `ADDRESS:PORT`. Both are in hexadecimal, and the address's words are in the machine's byte order."""
    digits, port = listed.split(":")
    words = [int(digits[start : start + 8], 16) for start in range(0, len(digits), 8)]
    address = ip_address(struct.pack(f"={len(words)}I", *words))
    return str(getattr(address, "ipv4_mapped", None) or address), int(port, 16)
