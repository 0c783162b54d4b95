// Describes elements, and brings the document in line with a description. Elements that stay are
// kept, and with them the focus, the scroll position and whatever has been typed.
//
// Strings only ever become text nodes and attributes' values. Nothing here parses markup.

/** @typedef {Record<string, unknown>} Props */
/** @typedef {{tag: string, props: Props, children: (View | string)[]}} View */
/** @typedef {View | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | Children} Child */
/** @typedef {{length: number, [index: number]: Child}} Children */

const SVG_TAGS = new Set(["svg", "path", "line", "rect"]);
/**
 * Characters that hide, or that reorder their neighbours. Tabs and newlines are fine, as are an
 * emoji's one selector and a single joiner after a letter that is not ASCII.
 */
const UNSEEN =
  /(?![\n\t]|(?<=\p{Extended_Pictographic})\ufe0f|(?<=\P{ASCII})(?<!\u200c|\u200d)(?:\u200c|\u200d))[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu;

/** @type {WeakMap<Node, View>} */
const shown = new WeakMap();

/** @param {string} text */
export function visible(text) {
  return text.replaceAll("\r\n", "\n").replace(UNSEEN, (character) => {
    const code = (character.codePointAt(0) ?? 0).toString(16).toUpperCase();
    return `‹U+${code.padStart(4, "0")}›`;
  });
}

/**
 * `name` is a tag and any classes, as in `td.number`. Among the props, `key` tells siblings apart,
 * `on…` are handlers, and `vars` sets CSS variables.
 * @param {string} name
 * @param {Props | null} [props]
 * @param {Child[]} children
 * @returns {View}
 */
export function h(name, props, ...children) {
  const [tag = "div", ...classes] = name.split(".");
  const all = [...classes, props?.class].filter(Boolean).join(" ");
  return { tag, props: { ...props, class: all || undefined }, children: flatten(children) };
}

/**
 * @param {Child[]} children
 * @returns {(View | string)[]}
 */
function flatten(children) {
  return children.flatMap((child) => {
    if (Array.isArray(child)) return flatten(child);
    if (child === false || child === null || child === undefined || child === "") return [];
    return typeof child === "object" ? /** @type {View} */ (child) : visible(String(child));
  });
}

/**
 * @param {Element} parent
 * @param {Child[]} children
 */
export function render(parent, ...children) {
  reconcile(parent, flatten(children));
}

/** @param {View | string | undefined} view */
function identity(view) {
  if (typeof view !== "object") return "";
  const { key, class: classes = "" } = view.props;
  return key === undefined ? `${view.tag}.${String(classes).split(" ")[0]}` : `${view.tag}#${key}`;
}

/**
 * @param {Element} parent
 * @param {(View | string)[]} views
 */
function reconcile(parent, views) {
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const node of [...parent.childNodes].reverse()) {
    const name = identity(shown.get(node));
    const alike = spare.get(name) ?? [];
    alike.push(node);
    spare.set(name, alike);
  }
  const nodes = views.map((view) => update(spare.get(identity(view))?.pop(), view));
  for (const node of [...spare.values()].flat()) node.remove();

  let next = parent.firstChild;
  for (const node of nodes) {
    // Moving an element takes its focus away, so the others move around that one.
    if (node === next || (node.parentNode && node.contains(document.activeElement))) {
      next = node.nextSibling;
    } else {
      parent.insertBefore(node, next);
    }
  }
}

/**
 * @param {ChildNode | undefined} node
 * @param {View | string} view
 * @returns {ChildNode}
 */
function update(node, view) {
  if (typeof view === "string") {
    const text = node ?? document.createTextNode("");
    if (text.textContent !== view) text.textContent = view;
    return text;
  }
  const element = /** @type {HTMLElement} */ (node ?? create(view.tag));
  const before = shown.get(element)?.props ?? {};
  for (const name of Object.keys({ ...before, ...view.props })) {
    if (before[name] !== view.props[name]) set(element, name, view.props[name]);
  }
  shown.set(element, view);
  reconcile(element, view.children);
  return element;
}

/** @param {string} tag */
function create(tag) {
  return SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
}

/**
 * @param {HTMLElement} element
 * @param {string} name
 * @param {unknown} value
 */
function set(element, name, value) {
  if (name === "key") return;
  if (name === "vars") {
    for (const [variable, setting] of Object.entries(value ?? {})) {
      element.style.setProperty(`--${variable}`, String(setting));
    }
  } else if (name.startsWith("on") || name === "selected") {
    Reflect.set(element, name, value ?? null);
  } else if (name === "value") {
    // Only a change of the prop gets here, so an update leaves typed text alone.
    Reflect.set(element, name, value ?? "");
  } else if (value === undefined || value === null || value === false) {
    element.removeAttribute(name);
  } else {
    element.setAttribute(name, value === true ? "" : visible(String(value)));
  }
}
