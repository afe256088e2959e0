// The small pieces that several screens have.

import {go, here, link} from './api.js';
import {h} from './dom.js';
import {visible} from './format.js';

/** Shows a user's text, isolated so that its direction of writing does not spread. */
export function name(text) {
  return h('bdi.name', null, visible(text));
}

/** Shows a stream's name. An adapter's stream goes by the name that its clients know. */
export function streamName(text) {
  const kafka = text.match(/^kafka\/topics\/([^/]+)\/[0-9a-f]{32}\/(\d+)$/);
  if (kafka) return [name(kafka[1]), ' ', tag(`Kafka partition ${kafka[2]}`)];
  const pulsar = text.match(/^pulsar\/topics\/(.+)$/s);
  return pulsar ? [name(pulsar[1]), ' ', tag('Pulsar')] : name(text);
}

export function streamLink(text) {
  return h('a', {href: link('stream', {stream: text})}, streamName(text));
}

export function tag(text, tone) {
  return h('span.tag', {class: tone}, text);
}

export function heading(title, ...beside) {
  return h('div.heading', {key: 'heading'}, h('h1', null, title), beside);
}

export function card(title, note, ...content) {
  return h('section.card', {key: title, 'aria-label': title},
    h('div.card-title', {key: 'title'}, h('h2', null, title), note && h('p.note', null, note)),
    content);
}

export function tile(label, value, detail, tone) {
  return h('div.tile', {class: tone}, h('dt', null, label), h('dd.value', null, value), h('dd.note', null, detail));
}

export function empty(title, ...advice) {
  return h('div.state.empty', {key: 'empty'}, h('p.state-title', null, title), h('p', null, advice));
}

export function loading(what = 'Loading') {
  return h('p.state.loading', {key: 'loading', role: 'status'}, `${what}…`);
}

export function trouble(title, detail) {
  return h('div.trouble', {key: `trouble ${title}`, role: 'alert'}, h('strong', null, title), ' ', visible(detail));
}

/**
 * Shows rows under columns. A column has a title, a cell function, and may have the classes
 * 'number', which aligns it, and 'minor', which hides it on a narrow screen.
 */
export function table(columns, rows, keyOf) {
  return h('table', {key: 'table'},
    h('thead', null, h('tr', null, columns.map(column => h('th', {scope: 'col', class: column.class}, column.title)))),
    h('tbody', null, rows.map(row =>
      h('tr', {key: keyOf?.(row)}, columns.map(column => h('td', {class: column.class}, column.cell(row)))))));
}

/** A link that looks like a button. Without an address it is disabled, but keeps its place. */
export function button(label, href) {
  return h('a.button', {key: label, href: href || null, role: href ? null : 'link', 'aria-disabled': href ? null : 'true'}, label);
}

/** The timer that will put what has been typed in the address, or null. */
let typing = null;

// Once a box has been typed in, it no longer follows its attribute. So Back, or a link, would leave the old text in it.
addEventListener('hashchange', () => {
  const box = document.querySelector('input[type=search]');
  if (box && typing === null) box.value = here().params.q ?? '';
});

/** A box that searches a screen as one types. */
export function search(screen, label, text = '') {
  const oninput = event => {
    clearTimeout(typing);
    typing = setTimeout(() => {
      typing = null;
      if (event.target.isConnected) go(screen, {q: event.target.value}, {replace: true});
    }, 200);
  };
  return h('input', {key: 'search', type: 'search', name: 'q', 'aria-label': label, placeholder: label, value: text, maxlength: 128, spellcheck: 'false', oninput});
}

/** A bar of parts, each a class and a weight. */
export function bar(label, parts) {
  return h('div.bar', {role: 'img', 'aria-label': label},
    parts.filter(([, weight]) => weight > 0).map(([tone, weight]) => h('span', {class: tone, style: {'flex-grow': weight * 1e6}})));
}

export function swatch(tone) {
  return h('span.swatch', {class: tone});
}
