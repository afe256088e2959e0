// Writes figures and users' text for people.

const whole = new Intl.NumberFormat('en', {maximumFractionDigits: 0});
const threeDigits = new Intl.NumberFormat('en', {maximumSignificantDigits: 3});
const twoDigits = new Intl.NumberFormat('en', {maximumSignificantDigits: 2});

export const dash = '–';

export function count(n) {
  return whole.format(n);
}

export function plural(n, one, many = `${one}s`) {
  return `${count(n)} ${n === 1 ? one : many}`;
}

export function figure(n) {
  if (n >= 100) return count(n);
  return (n >= 1 ? threeDigits : twoDigits).format(n);
}

export function rate(n) {
  return `${figure(n)}/s`;
}

export function bytes(n) {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'];
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), units.length - 1);
  return `${figure(n / 1024 ** power)}\u00a0${units[power]}`;
}

export function byteRate(n) {
  return `${bytes(n)}/s`;
}

export function duration(nanoseconds) {
  const units = [['d', 864e11], ['h', 36e11], ['min', 6e10], ['s', 1e9], ['ms', 1e6], ['µs', 1e3]];
  const [unit, size] = units.find(([, size]) => nanoseconds >= size) ?? units.at(-1);
  return nanoseconds ? `${figure(nanoseconds / size)}\u00a0${unit}` : '0';
}

/** Returns a percentile, which is not known to more than two digits. */
export function latency(nanoseconds) {
  return duration(Number(nanoseconds.toPrecision(2)));
}

/** Returns a half-open range by its first and last offsets, as people read one. */
export function offsets(start, end) {
  return end - start === 1 ? count(start) : `${count(start)} to ${count(end - 1)}`;
}

export function percent(share) {
  return share > 0 && share < 0.005 ? '<1%' : `${Math.round(100 * share)}%`;
}

export function clock(time) {
  return new Date(time).toLocaleTimeString('en-GB');
}

/** Returns a time in the reader's own zone, to the millisecond. */
export function moment(time) {
  const date = new Date(time);
  return `${date.toLocaleDateString('sv')} ${clock(date)}.${String(date.getMilliseconds()).padStart(3, '0')}`;
}

/** Returns one of the server's names for a state, such as 'retry_wait', as words. */
export function words(name) {
  return name.replaceAll('_', ' ');
}

// Controls, and the marks that hide text or turn it round. The joiners stay, because scripts and emoji need them.
const unseen = /[\p{Cc}\u200b\u200e\u200f\u061c\u2028-\u202e\u2060-\u2069\ufeff]/gu;

/** Spells out the characters that would otherwise be invisible, or disturb their neighbours. It can keep lines and tabs. */
export function visible(text, {keepLines = false} = {}) {
  return text.replace(unseen, character => {
    if (keepLines && (character === '\n' || character === '\t')) return character;
    return {'\n': '\\n', '\r': '\\r', '\t': '\\t'}[character] ?? `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`;
  });
}
