// Makes elements. The build joins the scripts into one module, in the order of local.mk.

// A child that is a string becomes a text node, so no name can become markup.
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);
const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const div = (classes, ...children) => html("div", { class: classes }, children);
const span = (classes, ...children) => html("span", { class: classes }, children);
const byId = (id) => document.getElementById(id);

// Changes only what differs, so that selections and scrolled tables outlast an update.
function update(parent, ...children) {
  const fresh = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  fresh.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (!old.isEqualNode(node)) updateNode(old, node);
  });
  while (parent.childNodes.length > fresh.length) parent.lastChild.remove();
}

function updateNode(old, node) {
  if (node instanceof Text) {
    old.textContent = node.textContent;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!node.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  update(old, [...node.childNodes]);
}

// A column is [title, class, the function that gives a row's cell].
function table(classes, columns, rows) {
  const head = ([title, kind]) => html("th", { class: kind, scope: "col" }, title);
  const line = (row) =>
    html("tr", {}, columns.map(([, kind, cell]) => html("td", { class: kind }, cell(row))));
  return div("card scrolls", html("table", { class: classes },
    html("thead", {}, html("tr", {}, columns.map(head))),
    html("tbody", {}, rows.map(line))));
}

const heading = (title, remark) => div("heading", html("h2", {}, title), span("faint", remark));
const tile = (title, value, ...rest) =>
  div("card tile", div("faint", title), div("figure", value), rest);
const phrase = ({ text, tone }) => text && span(tone, text);

// Each part is [class, amount, description].
function bar(total, parts) {
  let x = 0;
  return svg("svg", { class: "bar", "aria-hidden": true }, parts.map(([kind, amount, title]) => {
    const width = total > 0 ? (100 * Math.max(amount, 0)) / total : 0;
    x += width;
    return svg("rect", { class: kind, x: `${x - width}%`, width: `${width}%`, height: "100%" },
      svg("title", {}, title));
  }));
}
