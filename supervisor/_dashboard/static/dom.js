// Building and updating elements. A string only ever becomes a text node.

/** h("a.big", {href}, "text", child): properties are optional, and empty children are dropped. */
export function h(spec, ...rest) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag || "div");
  node.classList.add(...classes.filter(Boolean));
  if (rest[0]?.constructor === Object) Object.assign(node, rest.shift());
  node.append(...present(rest));
  return node;
}

const present = (children) => children.flat(9).filter((child) => child || child === 0);
const drawn = new WeakMap();

/** Redraw only if the data has changed, so that a selection or a half-typed answer stays. */
export function paint(node, data, draw) {
  const key = JSON.stringify(data);
  if (drawn.get(node) !== key) keepingFocus(node, () => node.replaceChildren(...present([draw(data)])));
  drawn.set(node, key);
}

const keys = new WeakMap();

/** The same for each item of a list. */
export function paintEach(node, items, draw, keyOf = JSON.stringify) {
  keepingFocus(node, () => replaceChanged(node, items, draw, keyOf));
}

function replaceChanged(node, items, draw, keyOf) {
  const wanted = new Map(items.map((item) => [keyOf(item), item]));
  for (const child of [...node.children]) if (!wanted.has(keys.get(child))) child.remove();
  let next = node.firstElementChild;
  for (const [key, item] of wanted) {
    if (next && keys.get(next) === key) next = next.nextElementSibling;
    else keys.set(node.insertBefore(draw(item), next), key);
  }
  while (next) {
    const stale = next;
    next = next.nextElementSibling;
    stale.remove();
  }
}

/** The control in `node` that stands for `old`, which has been drawn anew. */
export function twinOf(old, node) {
  const alike = [...node.querySelectorAll(old.localName)];
  return alike.find((each) => old.href && each.href === old.href) ?? alike.find((each) => each.textContent === old.textContent);
}

/** If `redraw` removes the focused control, focus goes to its twin, or else to what held it. */
function keepingFocus(node, redraw) {
  const old = document.activeElement, isWithin = node.contains(old);
  redraw();
  if (isWithin && !old.isConnected) (twinOf(old, node) ?? node.closest("[tabindex]"))?.focus({ preventScroll: true });
}
