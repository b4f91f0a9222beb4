import re
from html.parser import HTMLParser

from kaji_nb.events import extensions as ext
from kaji_nb.events import models
from kaji_nb.events.session import Session


def session_of(*turns):
    session = Session(clock=iter(range(1, 10**9)).__next__, max_events=10**6)
    for number, events in enumerate(turns, 1):
        for event in events:
            session.append(event, f"t{number}")
    return session


def turn(prompt, *events, status="completed", **about):
    asked = models.UserMessage(content=prompt, metadata={"model": "m", **about})
    return [asked, models.ReasoningStarted(), *events, ext.TurnEnded(status=status)]


def named(id="c1", name="run_python"):
    return {"tool_call_id": id, "tool_name": name}


def call(arguments, result="ok", *between, id="c1", name="run_python", parent=None, **outcome):
    within = {"parent": parent} if parent else {}
    return [
        models.CallRequested(**named(id, name), tool_args=arguments, metadata=within),
        models.CallStarted(**named(id, name), metadata=within),
        *between,
        models.CallCompleted(**named(id, name), result=result, metadata=within | outcome),
    ]


def active_parts(html):
    """Whatever in a page could run, load or lead somewhere odd."""
    found = []

    class Finder(HTMLParser):
        def handle_starttag(self, tag, attributes):
            if tag in ("script", "iframe", "object", "embed", "link", "form", "svg", "base"):
                found.append(tag)
            allowed = {"src": ("data:image/",), "href": ("http://", "https://", "mailto:", "#")}
            for name, value in attributes:
                loads = name == "style" and re.search(r"url|image|position|\\", value)
                if name.startswith("on") or loads or not (value or "").startswith(allowed.get(name, "")):
                    found.append(f"{name}={value}")

    Finder().feed(html)
    return found
