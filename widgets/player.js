// The player of %kaji_replay. It keeps the time here, and the kernel renders and sanitises each frame.

const LONGEST_WAIT = 1500; // Milliseconds. Nobody wants to sit through an approval again.
const SHORTEST_WAIT = 4; // For logs that have no times.
const ORPHANED = "The kernel that this player ran on has ended. Run this cell again to play.";

const CONTROLS = `
<div class="k-row">
  <button class="k-primary" data-do="play">Play</button>
  <button data-do="back" aria-label="Step back">‹</button>
  <button data-do="forward" aria-label="Step forward">›</button>
  <select aria-label="Speed">${[0.5, 1, 2, 4, 16, 64].map((n) => `<option value="${n}">${n}×</option>`).join("")}</select>
  <input type="range" min="0" max="0" value="0" aria-label="Position">
</div>
<div class="k-lanes" role="group" aria-label="Timeline"></div>
<div class="k-screen" tabindex="0" role="group" aria-label="The turn at this point"></div>
<div class="k-row k-tabs">
  <button data-inspect="event" aria-pressed="false">Raw event</button>
  <button data-inspect="seen" aria-pressed="false">What the model saw</button>
  <output aria-live="off">Waiting for the kernel…</output>
</div>
<div class="k-inspector" tabindex="0" role="group" aria-label="Inspector"></div>`;

/** Replace only the parts that have changed, and leave open what the reader has opened. */
function draw(screen, parts) {
  const following = screen.scrollHeight - screen.scrollTop - screen.clientHeight < 40;
  const old = new Map([...screen.children].map((node) => [node.kajiKey, node]));
  const template = document.createElement("template");
  const nodes = parts.map(([key, html]) => {
    if (html === null) return old.get(key);
    template.innerHTML = html;
    const node = Object.assign(template.content.firstElementChild, { kajiKey: key });
    if (old.get(key)?.kajiChosen) Object.assign(node, { open: old.get(key).open, kajiChosen: true });
    return node;
  });
  for (const node of old.values()) if (!nodes.includes(node)) node.remove();
  nodes.forEach((node, index) => screen.children[index] === node || screen.insertBefore(node, screen.children[index]));
  if (following) screen.scrollTop = screen.scrollHeight;
}

function build(model) {
  const root = document.createElement("div");
  root.className = "kaji k-player tex2jax_ignore mathjax_ignore jp-RenderedHTMLCommon";
  Object.assign(root, { role: "group", ariaLabel: "kaji player", innerHTML: CONTROLS });
  root.dataset.lmSuppressShortcuts = "true";
  const [play, speed, slider, lanes, screen, status, inspector] = [
    '[data-do="play"]', "select", "input", ".k-lanes", ".k-screen", "output", ".k-inspector",
  ].map((selector) => root.querySelector(selector));
  speed.value = "1";
  let times = [];
  let index = 0;
  let inspect = "";
  let asked = "";
  let waiting = false;
  let ticker = 0;

  /** One request at a time, for wherever we are by then, so that a slow kernel costs frames but never lags. */
  function request() {
    if (waiting || asked === `${index} ${inspect}`) return;
    [waiting, asked] = [true, `${index} ${inspect}`];
    model.send({ action: "seek", index, inspect });
  }

  function seek(to) {
    if (!times.length) return;
    slider.value = index = Math.max(0, Math.min(to, times.length - 1));
    lanes.style.setProperty("--k-at", times[index] / (times.at(-1) || 1));
    request();
  }

  function pause() {
    cancelAnimationFrame(ticker);
    [ticker, play.textContent] = [0, "Play"];
  }

  function start() {
    if (index >= times.length - 1) seek(0);
    let [last, credit] = [performance.now(), 0];
    const tick = (now) => {
      credit += Math.min(Math.max(now - last, 0), 250) * speed.value;
      last = now;
      let to = index;
      for (; to < times.length - 1; to++) {
        const wait = Math.max(SHORTEST_WAIT, Math.min(times[to + 1] - times[to], LONGEST_WAIT));
        if (wait > credit) break;
        credit -= wait;
      }
      seek(to);
      if (to >= times.length - 1 || !root.isConnected) pause();
      else ticker = requestAnimationFrame(tick);
    };
    [ticker, play.textContent] = [requestAnimationFrame(tick), "Pause"];
  }

  slider.oninput = () => seek(Number(slider.value));
  // JupyterLab cancels arrow keys in a cell before the slider gets them.
  slider.onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, Home: -Infinity, End: Infinity }[event.key];
    if (!step) return;
    event.preventDefault();
    event.stopPropagation();
    pause();
    seek(index + step);
  };
  const kernel = model.widget_manager?.kernel;
  const orphan = (_, state = "dead") => {
    if (!/restarting|terminating|dead/.test(state)) return;
    pause();
    times = [];
    for (const control of root.querySelectorAll(".k-row > :not(output)")) control.disabled = true;
    screen.before(Object.assign(document.createElement("p"), { className: "k-note k-warning", role: "alert", textContent: ORPHANED }));
    kernel.statusChanged.disconnect(orphan);
    kernel.disposed.disconnect(orphan);
  };
  kernel?.statusChanged.connect(orphan);
  kernel?.disposed.connect(orphan);
  root.onclick = ({ target, clientX }) => {
    if (target.closest("summary")) target.closest("details").kajiChosen = true;
    const lane = target.closest(".k-lanes svg")?.getBoundingClientRect();
    if (lane) seek(times.findLastIndex((time) => time <= ((clientX - lane.left) / lane.width) * times.at(-1)));
    if (target === play) ticker ? pause() : start();
    else if (target.dataset.do) {
      pause();
      seek(index + (target.dataset.do === "back" ? -1 : 1));
    } else if (target.dataset.inspect) {
      inspect = inspect === target.dataset.inspect ? "" : target.dataset.inspect;
      for (const tab of root.querySelectorAll("[data-inspect]")) tab.ariaPressed = tab.dataset.inspect === inspect;
      seek(index);
    }
  };

  model.on("msg:custom", (message) => {
    waiting = false;
    if (message.times) {
      [times, asked] = [message.times, ""];
      lanes.innerHTML = message.lanes;
      slider.max = times.length - 1;
      return seek(times.length - 1);
    }
    draw(screen, message.parts);
    if (inspector.kajiHtml !== message.inspector) {
      inspector.innerHTML = inspector.kajiHtml = message.inspector;
      inspector.scrollTop = inspect === "seen" ? inspector.scrollHeight : 0;
    }
    const count = (n) => n.toLocaleString("en");
    status.textContent = `${message.type} · ${count(message.index + 1)} of ${count(times.length)}`;
    request();
  });
  model.send({ action: "hello" });
  return root;
}

/**
 * A saved widget reopens as an error. So in JupyterLab the kernel swaps this output for a plain poster, and the
 * player moves into that: it stays on the page, and the notebook saves only the poster.
 */
function dock(root, model) {
  const area = root.closest(".jp-OutputArea");
  if (!area) return;
  const observer = new MutationObserver(() => {
    const poster = area.querySelector(".k-poster:not(:has(.k-player))");
    poster?.append(root);
    if (poster) observer.disconnect();
  });
  observer.observe(area, { childList: true, subtree: true });
  model.send({ action: "dock" });
}

export default () => {
  let root;
  return {
    initialize({ model }) {
      root = build(model);
      return () => root.querySelector("[role=alert]") || root.remove();
    },
    render({ model, el }) {
      el.append(root);
      const shown = new ResizeObserver(() => {
        if (!root.isConnected) return;
        shown.disconnect();
        dock(root, model);
      });
      shown.observe(root);
    },
  };
};
