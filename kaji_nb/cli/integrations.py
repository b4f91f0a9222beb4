"""`kaji-nb integrations`, `connect` and `disconnect`."""

from __future__ import annotations

import argparse
import json
from typing import TYPE_CHECKING, Any

from kaji_nb.core.errors import KajiError, usage

if TYPE_CHECKING:
    from kaji_nb.cli import Commands
    from kaji_nb.integrations.pack import Account


def add_commands(commands: Commands) -> None:
    def add(name: str, about: str, run: object) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=about, description=about.capitalize() + ".")
        command.set_defaults(run=run)
        return command

    listing = add("integrations", "list the tool packs, with their tools, risks and needs", _list)
    listing.add_argument("--json", action="store_true", help="print JSON, with each tool's schema")
    connect = add("connect", "give a tool pack access to an account", _connect)
    disconnect = add("disconnect", "revoke and delete a tool pack's access", _disconnect)
    for command in (connect, disconnect):
        command.add_argument("pack", metavar="PACK", help="such as gmail")
        command.add_argument("--principal", default="user", help="whose account it is (default: user)")
    connect.add_argument(
        "--no-browser", action="store_true", help="only print the address of the consent page"
    )
    connect.add_argument("--port", type=int, default=0, help="the local port that receives the consent")
    disconnect.add_argument("--force-local", action="store_true", help="delete the grant without revoking it")


def _list(options: argparse.Namespace) -> bool:
    from kaji_nb.integrations.discovery import installed

    packs = [_describe(name) for name in installed()]
    if options.json:
        print(json.dumps(packs, indent=2))
        return True
    for pack in packs:
        print(f"{pack['name']}: {pack.get('error') or pack['description']}")
        if "error" not in pack:
            print(f"  Needs {pack['needs'] or 'nothing'}")
            width = max((len(tool["name"]) for tool in pack["tools"]), default=0)
            for tool in pack["tools"]:
                summary = tool["description"].partition("\n")[0].partition(". ")[0].rstrip(".")
                print(f"  {tool['name']:{width}}  {tool['risk']:15}  {summary}")
        print()
    print('Turn one on with %config Kaji.integrations = "NAME", or with Agent(tools=["NAME"]).')
    return True


def _describe(name: str) -> dict[str, Any]:
    """A broken pack does not hide the others."""
    from kaji_nb.integrations.discovery import find

    try:
        pack = find(name)
    except KajiError as error:
        return {"name": name, "error": str(error)}
    tools = [tool.spec() for tool in pack.tools.values()]
    return {"name": name, "description": pack.description, "needs": pack.needs, "tools": tools}


def _connect(options: argparse.Namespace) -> bool:
    account = _account(options.pack)
    print(account.connect(options.principal, open_browser=not options.no_browser, port=options.port))
    return True


def _disconnect(options: argparse.Namespace) -> bool:
    print(_account(options.pack).disconnect(options.principal, force_local=options.force_local))
    return True


def _account(name: str) -> Account:
    from kaji_nb.integrations.discovery import find

    pack = find(name)
    if pack.account is None:
        hint = f"It needs {pack.needs or 'nothing'}"
        raise usage(f"The tool pack {name!r} has no account to connect", hint)
    return pack.account
