"""What `%kaji_replay` opens, and what stands in for the player where there is no widget."""

from kaji_nb.core.errors import usage
from kaji_nb.core.text import counted, plain
from kaji_nb.events.session import Session
from kaji_nb.notebook.commands.reports import show_turns, turn_number
from kaji_nb.notebook.commands.transfers import read_log
from kaji_nb.notebook.config.options import number_and_name
from kaji_nb.notebook.display.player.frame_renderer import FrameRenderer
from kaji_nb.notebook.display.player.timeline import LANES
from kaji_nb.notebook.state.kernel_state import KernelState
from kaji_nb.notebook.state.standing import as_it_stands
from kaji_nb.transcript.html import standalone
from kaji_nb.transcript.outputs import text_html
from kaji_nb.transcript.text import duration

MAX_PLAYERS = 8
MAX_LISTED = 10


def play(kernel: KernelState, *words: str, session: str | None = None) -> None:
    given, file = number_and_name(words, "%kaji_replay 'my log.jsonl' 2")
    state = kernel.session(session)
    source = read_log(file, session) if file else as_it_stands(state, kernel.cells)
    sent = {id: s.request for s in state.steps for id in (*s.turn_ids, *s.undone_ids) if s.request}
    if not source.turns:
        raise usage("There are no turns to play", "Start one with %%kaji, or name a log: %kaji_replay FILE.")
    number = None if given is None else turn_number(source, given)
    renderer, shell = FrameRenderer(source, number, sent), kernel.shell
    if not hasattr(shell, "kernel"):
        show_turns(kernel, source, [source.turns[number - 1].id] if number else None)
        print(", ".join(f"{lane} {duration(renderer.timeline.total(lane))}" for lane in LANES))
    elif kernel.cells.is_headless:
        shell.display_pub.publish(_poster(source, number))
    else:
        from kaji_nb.notebook.display.player.widget import Player

        kernel.players.append(Player(renderer, _poster(source, number), shell.display_pub.publish))
        if len(kernel.players) > MAX_PLAYERS:
            kernel.players.pop(0).retire()


def _poster(session: Session, number: int | None) -> dict[str, str]:
    """With no times, so that it is the same on every run."""
    turns = [(n, turn) for n, turn in enumerate(session.turns, 1) if number in (None, n)]
    lines = [
        f"[{n}] {_brief(turn.prompt)} → {_brief(turn.text) or turn.status}" for n, turn in turns[:MAX_LISTED]
    ]
    footer = f"{counted(len(turns), 'turn')}. Run this cell in a notebook to play them, with a timeline."
    body = (
        "".join(f"<p>{text_html(line)}</p>" for line in lines)
        + f'<p class="k-foot"><small>{footer}</small></p>'
    )
    return {
        "text/html": standalone(f'<div class="k-poster">{body}</div>'),
        "text/plain": plain("\n".join([*lines, footer])),
    }


def _brief(text: str) -> str:
    text = " ".join(text[:400].split())
    return text if len(text) <= 100 else f"{text[:99]}…"
