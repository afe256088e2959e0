// Shows an entry's bytes as text, JSON or hex.

import {h} from './dom.js';
import {visible} from './format.js';

/** Deeper levels are not indented further, or a value of nothing but brackets would grow as its square. */
const maxIndent = 16;
/** Longer JSON is not coloured, because each colour is an element. */
const maxColoured = 32 << 10;

/** Returns the bytes that the server sent in base64. */
export function decode(base64) {
  return Uint8Array.from(atob(base64), character => character.charCodeAt(0));
}

/** Returns the text in some bytes, or null if they are not UTF-8. If they are cut short, so may their last character be. */
function textOf(data, cut) {
  try {
    return new TextDecoder('utf-8', {fatal: true, ignoreBOM: true}).decode(data, {stream: cut});
  } catch {
    return null;
  }
}

function hex(data) {
  return Array.from(data, byte => byte.toString(16).padStart(2, '0')).join(' ');
}

function hexDump(data) {
  const lines = [];
  for (let at = 0; at < data.length; at += 16) {
    const line = data.subarray(at, at + 16);
    const letters = Array.from(line, byte => byte >= 32 && byte < 127 ? String.fromCharCode(byte) : '·').join('');
    lines.push(`${at.toString(16).padStart(6, '0')}  ${hex(line).padEnd(47)}  ${letters}`);
  }
  return lines.join('\n');
}

function isJSON(text, cut) {
  if (cut) return /^\s*[[{]/.test(text);
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/** Lays out JSON by its tokens. To parse it and write it again would round large numbers, and drop repeated keys. */
function layOut(text) {
  const tokens = text.match(/"(?:[^"\\]+|\\.)*"?|[{}[\],:]|[^\s{}[\],:"]+/gs) ?? [];
  const coloured = text.length <= maxColoured;
  const pieces = [''];
  let depth = 0;
  const write = piece => pieces.push(pieces.pop() + piece);
  const newLine = () => write(`\n${'  '.repeat(Math.min(Math.max(depth, 0), maxIndent))}`);
  const [opens, closes] = [token => token === '{' || token === '[', token => token === '}' || token === ']'];
  tokens.forEach((token, i) => {
    if (closes(token) && !opens(tokens[i - 1])) {
      depth--;
      newLine();
    }
    const tone = tokens[i + 1] === ':' ? 'json-key' : token[0] === '"' ? 'json-text' : /^[-\w]/.test(token) && 'json-word';
    if (tone && coloured) pieces.push(h('span', {class: tone}, visible(token)), '');
    else write(token === ':' ? ': ' : visible(token));
    if (opens(token) && !closes(tokens[i + 1])) {
      depth++;
      newLine();
    }
    if (token === ',') newLine();
  });
  return pieces;
}

/** Shows a value in a format, or in the nearest that it fits, and then says so. */
export function value(data, cut, format) {
  const text = format === 'hex' ? null : textOf(data, cut);
  const note = reason => h('p.note', null, reason);
  if (text === null) return [h('pre.hex', null, hexDump(data)), format !== 'hex' && note('Not UTF-8, so shown as hex')];
  if (format === 'json' && isJSON(text, cut)) return h('pre', null, layOut(text));
  return [h('pre', null, visible(text, {keepLines: true})), format === 'json' && note('Not JSON, so shown as text')];
}

/** Shows the start of a key or a header on one line. */
export function inline(clip, format) {
  if (clip.start === null) return h('i.note', null, 'null');
  if (clip.size === 0) return h('i.note', null, 'empty');
  const data = decode(clip.start);
  const cut = data.length < clip.size;
  const text = format === 'hex' ? null : textOf(data, cut);
  return h('bdi.bytes', {class: text === null && 'in-hex'}, text === null ? hex(data) : visible(text), cut && '…');
}
