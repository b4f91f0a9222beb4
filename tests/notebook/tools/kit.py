"""Turns in a real kernel, with scripted calls."""

from tests.support.vendor import Call

EVENTS = "kaji_nb.session().turns[-1].events"


def start(kernel, model, *calls, options="--allow admin", **request):
    """A call is a `Call`, or code for run_python. Each gets a step of its own."""
    for call in calls:
        model.answer(Call("run_python", {"code": call}) if isinstance(call, str) else call)
    model.answer("Done.")
    return kernel.start(f"%%kaji --live {options}\nDo step {len(model.requests)}.", **request)


def turn(kernel, model, *calls, **options):
    cell = kernel.finish(start(kernel, model, *calls, **options))
    assert cell.status == "ok", cell.error
    return cell


def result(model):
    """What the model was told of its last call."""
    return next(m["content"] for m in reversed(model.requests[-1]["messages"]) if m["role"] == "tool")


def tell(kernel, model, *calls):
    turn(kernel, model, *calls)
    return result(model)


def run(kernel, code, **options):
    cell = kernel.run(code, **options)
    assert cell.status == "ok", cell.error
    return cell


def effects(kernel):
    changes = f"[c for e in {EVENTS} if e.type == 'tool.effects.observed' for c in e.changes]"
    return "; ".join(kernel.value(changes))


def interrupt(kernel, cell, after):
    """Once the live card shows the output `after`."""
    kernel.wait(lambda: after in cell.card)
    kernel.manager.interrupt_kernel()
    assert kernel.finish(cell).status == "error"
