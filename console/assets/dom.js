// Draws descriptions of elements, and changes only what differs from the last drawing.
// So a refresh keeps the focus, the selection and what is being typed.
//
// A string always becomes a text node. There is no way here to turn one into markup.

const svgSpace = 'http://www.w3.org/2000/svg';

/** The description from which each element was last drawn. */
const drawn = new WeakMap();

/**
 * @typedef {{tag: string, props: Record<string, unknown>, children: Child[]}} View
 * @typedef {View | string} Child
 */

/**
 * Describes an element. The selector is a tag and its classes, such as 'p.note'.
 * Children that are null, undefined, false or empty are left out.
 *
 * A prop is an attribute, except that `key` tells an element from its siblings,
 * `style` is an object of CSS properties, and those that begin with `on` are handlers.
 * @returns {View}
 */
export function h(selector, props, ...children) {
  const [tag, ...classes] = selector.split('.');
  const names = [...classes, props?.class].filter(Boolean).join(' ');
  return {tag, props: {...props, class: names || null}, children: flatten(children)};
}

function flatten(children) {
  return children.flat(Infinity)
    .filter(child => child !== null && child !== undefined && child !== false && child !== '')
    .map(child => typeof child === 'object' ? child : String(child));
}

/** Makes an element's children match their descriptions. */
export function draw(parent, ...children) {
  const views = flatten(children);
  const keys = new Set(views.map(view => view.props?.key));
  const keyed = new Map();
  const plain = [];
  for (const node of [...parent.childNodes]) {
    const key = drawn.get(node)?.props.key;
    if (key === undefined) plain.push(node);
    else if (keys.has(key)) keyed.set(key, node);
    else node.remove(); // now, so that the ones that stay need not move past it
  }
  let used = 0;
  let next = parent.firstChild;
  for (const view of views) {
    const old = view.props?.key === undefined ? plain[used++] : keyed.get(view.props.key);
    const node = update(old, view, parent);
    if (old && old !== node) {
      if (next === old) next = old.nextSibling;
      old.remove();
    }
    if (node === next) next = next.nextSibling;
    else move(node, parent, next);
  }
  for (const node of plain.slice(used)) node.remove();
}

/** Puts a node before another. That would take the focus from it, so it is given back. */
function move(node, parent, next) {
  const focused = node.contains(document.activeElement) && document.activeElement;
  parent.insertBefore(node, next);
  if (focused) focused.focus({preventScroll: true});
}

/** Returns the old node, changed to match a description, or a new one if it cannot. */
function update(old, view, parent) {
  if (typeof view === 'string') {
    if (old?.nodeType !== Node.TEXT_NODE) return document.createTextNode(view);
    if (old.data !== view) old.data = view;
    return old;
  }
  const before = old && drawn.get(old);
  if (before === view) return old;
  const reuse = before?.tag === view.tag;
  const inSVG = view.tag === 'svg' || parent.namespaceURI === svgSpace;
  const node = reuse ? old : inSVG ? document.createElementNS(svgSpace, view.tag) : document.createElement(view.tag);
  const props = reuse ? before.props : {};
  for (const name of Object.keys({...props, ...view.props})) {
    if (props[name] !== view.props[name]) setProp(node, name, view.props[name]);
  }
  drawn.set(node, view);
  draw(node, view.children);
  return node;
}

function setProp(node, name, value) {
  if (name === 'key') return;
  if (name.startsWith('on')) {
    node[name] = value;
  } else if (name === 'style') { // the page's policy forbids the attribute
    node.style.cssText = '';
    for (const [property, setting] of Object.entries(value ?? {})) node.style.setProperty(property, setting);
  } else if (value === null || value === undefined || value === false) {
    node.removeAttribute(name);
  } else {
    node.setAttribute(name, value === true ? '' : value);
  }
}
