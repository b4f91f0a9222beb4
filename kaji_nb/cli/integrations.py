"""`kaji-nb integrations`, `connect` and `disconnect`."""

import json
from typing import Any

from kaji_nb.core.errors import KajiError, usage
from kaji_nb.integrations.discovery import find, installed
from kaji_nb.integrations.pack import Account


def list_packs(as_json: bool) -> None:
    packs = [_describe(name) for name in installed()]
    if as_json:
        print(json.dumps(packs, indent=2))
        return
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


def _describe(name: str) -> dict[str, Any]:
    """A broken pack does not hide the others."""
    try:
        pack = find(name)
    except KajiError as error:
        return {"name": name, "error": str(error)}
    tools = [tool.spec() for tool in pack.tools.values()]
    return {"name": name, "description": pack.description, "needs": pack.needs, "tools": tools}


def connect(pack: str, principal: str, no_browser: bool, port: int) -> None:
    print(_account(pack).connect(principal, open_browser=not no_browser, port=port))


def disconnect(pack: str, principal: str, force_local: bool) -> None:
    print(_account(pack).disconnect(principal, force_local=force_local))


def _account(name: str) -> Account:
    pack = find(name)
    if pack.account is None:
        hint = f"It needs {pack.needs or 'nothing'}"
        raise usage(f"The tool pack {name!r} has no account to connect", hint)
    return pack.account
