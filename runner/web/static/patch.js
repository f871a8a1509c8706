// Makes a part of the page equal to a fresh copy by changing only what differs,
// so that focus, selection, scroll and half-typed text stay as they are.

// These say what the reader or the script has done, which the server does not know.
const OURS = new Set(["open", "style", "aria-disabled"]);

// `held` are lists whose rows may change their content, but neither their number nor their order.
export function patch(node, fresh, held) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== fresh.nodeValue) node.nodeValue = fresh.nodeValue;
    return;
  }
  if (node.isEqualNode(fresh)) return;
  for (const name of node.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && !OURS.has(name)) node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    const wouldHide = name === "hidden" && held.some((list) => node.contains(list));
    if (node.getAttribute(name) !== value && !OURS.has(name) && !wouldHide) node.setAttribute(name, value);
  }
  (held.includes(node) ? patchRows : patchChildren)(node, fresh, held);
}

function patchRows(list, fresh, held) {
  const rows = new Map([...fresh.children].map((row) => [row.id, row]));
  for (const row of list.children) {
    if (rows.has(row.id)) patch(row, rows.get(row.id), held);
    else row.classList.add("left");
  }
}

// A child stands for a fresh one of the same id, or else for the next of the same kind.
const identity = (node) => (node.id ? `#${node.id}` : node.nodeName);

function patchChildren(parent, fresh, held) {
  const spare = new Map();
  for (const child of parent.childNodes) {
    if (!spare.has(identity(child))) spare.set(identity(child), []);
    spare.get(identity(child)).push(child);
  }
  const wanted = [...fresh.childNodes].map((child) => {
    const kept = spare.get(identity(child))?.shift();
    if (kept) patch(kept, child, held);
    return kept ?? child;
  });
  for (const child of [...spare.values()].flat()) {
    if (!held.some((list) => child.contains(list))) child.remove();
  }

  // Moving a node takes its focus away, so the others move around the one that has it.
  let place = parent.firstChild;
  for (const child of wanted) {
    if (child === place || child.contains(document.activeElement)) place = child.nextSibling;
    else parent.insertBefore(child, place);
  }
}
