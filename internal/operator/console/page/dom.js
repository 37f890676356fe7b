// Builds and updates the page. Strings only ever become text nodes and attribute values.

const drawn = new Set(['svg', 'g', 'rect', 'title']);

// plain spells out what would hide or reorder its neighbours.
const plain = text => String(text).replace(/(?!\n)[\p{C}\p{Zl}\p{Zp}]/gu, c => `\\u{${c.codePointAt(0).toString(16)}}`);

const nodes = children => children.flat(Infinity).filter(child => child || child === 0)
  .map(child => child instanceof Node ? child : document.createTextNode(plain(child)));

// h makes an element, as in h('td.faint', {title: 'why'}, 'text'). The attributes may be left out.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split('.');
  const element = drawn.has(tag) ? document.createElementNS('http://www.w3.org/2000/svg', tag) : document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(children[0]?.constructor === Object ? children.shift() : {})) {
    if (value !== undefined && value !== false) element.setAttribute(name, value);
  }
  element.append(...nodes(children));
  return element;
}

// show changes only what differs, so that focus, selection and scrolling outlast a refresh.
export function show(id, ...children) {
  const parent = document.getElementById(id), focused = document.activeElement, within = parent.contains(focused);
  reconcile(parent, nodes(children));
  // Focus never passes to a neighbour's button, where the next key would act on something else.
  if (within && document.activeElement !== focused) (focused.isConnected ? focused : parent).focus({preventScroll: true});
}

function keyed(list) {
  const seen = new Map();
  return new Map(list.map(node => {
    const key = `${node.nodeName} ${node.dataset?.key ?? node.dataset?.do ?? ''}`;
    seen.set(key, (seen.get(key) ?? 0) + 1);
    return [`${key} ${seen.get(key)}`, node];
  }));
}

function reconcile(parent, children) {
  const present = keyed([...parent.childNodes]), wanted = keyed(children);
  for (const [key, node] of present) if (!wanted.has(key)) node.remove();
  let next = parent.firstChild;
  for (const [key, fresh] of wanted) {
    const node = present.get(key) ?? fresh;
    if (node !== fresh) update(node, fresh);
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function update(node, fresh) {
  if (node instanceof Text) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === 'open' || value === node.getAttribute(name)) continue; // what is unfolded is the operator's choice
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  reconcile(node, [...fresh.childNodes]);
}
