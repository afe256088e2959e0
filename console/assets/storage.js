// Where the space is, what is being done about it, and why a root is kept.

import {get, go, link} from './api.js';
import {h} from './dom.js';
import {bytes, clock, count, offsets, plural, visible, words} from './format.js';
import {bar, card, heading, loading, streamLink, swatch, table, tag, trouble} from './parts.js';
import {spaceOf} from './streams.js';

const listed = 12;

function usageBar(live, dead, scale) {
  return bar(`${bytes(live)} live, ${bytes(dead)} dead`, [['first', live], ['trimmed', dead], ['rest', scale - live - dead]]);
}

function spaceCard({space, counted}) {
  const kinds = [{title: 'Objects', ...space.objects}, {title: 'Ledgers', ...space.ledgers}];
  const scale = Math.max(1, ...kinds.map(kind => kind.live_bytes + kind.dead_bytes));
  return card('Space by kind', `Counted at ${clock(counted)}`,
    table([
      {title: 'Kind', cell: kind => kind.title},
      {title: 'Count', class: 'number', cell: kind => count(kind.count)},
      {title: 'Live', class: 'number', cell: kind => bytes(kind.live_bytes)},
      {title: 'Dead', class: 'number', cell: kind => bytes(kind.dead_bytes)},
      {title: h('ul.legend', null, h('li', null, swatch('first'), 'Live'), h('li', null, swatch('trimmed'), 'Dead')), class: 'picture wide minor',
        cell: kind => usageBar(kind.live_bytes, kind.dead_bytes, scale)},
    ], kinds),
    h('p.note.foot', null, 'Dead bytes were deleted, trimmed or rewritten elsewhere, or are the unwritten part of a ledger. The store gives them back by itself.'));
}

function largestCard({largest}) {
  return card('Largest streams', null, largest.length === 0 ? h('p.note', null, 'No stream takes any space.') : table([
    {title: 'Stream', cell: s => streamLink(s.name)},
    {title: 'Live', class: 'number', cell: s => spaceOf(s.space, 'live_bytes')},
  ], largest.slice(0, listed), s => s.id));
}

function taskState(task) {
  if (!task.retry) return tag(words(task.state));
  return [tag(words(task.state), task.state === 'failed' ? 'critical' : 'warning'),
    h('span.note', null, ` ${plural(task.failures, 'failure')}, the last ${words(task.class ?? 'unknown')}; again at ${clock(task.retry)}`)];
}

function tasksCard({tasks, more_tasks: more}) {
  return card('Tasks', more ? `The first ${tasks.length}` : 'Of every process', tasks.length === 0
    ? h('p.note', null, 'None is under way. A task rewrites entries into an object, and most are over within a second.')
    : table([
      {title: 'Work', cell: task => [task.work, ' ', task.stream ? streamLink(task.stream) : 'a deleted stream',
        h('span.note', null, ` ${offsets(task.range.Start, task.range.End)}`, task.parts > 1 && `, and ${plural(task.parts - 1, 'more range')}`)]},
      {title: 'State', cell: taskState},
    ], tasks));
}

function explanation(why) {
  if (why.problem) return trouble(why.problem.kind === 'not_found' ? 'It is not there, or not any more.' : 'That could not be explained.', why.problem.message);
  return h('div.why', {key: 'why', role: 'status'},
    h('h3', null, h('code', null, why.root), ' ', tag(words(why.state))),
    why.reasons.length === 0 ? h('p', null, 'Nothing keeps it. The next pass of GC will move it on.') : h('ul', null,
      why.reasons.map(reason => h('li', null, visible(reason.text), reason.stream && [' (', h('a', {href: link('stream', {stream: reason.stream})}, 'see the stream'), ')'])),
      why.more && h('li', null, 'and more')));
}

function rootsCard({roots, why}, chosen) {
  const onsubmit = event => {
    event.preventDefault();
    go('storage', {root: event.target.elements.root.value.trim()});
  };
  const scale = Math.max(1, ...roots.map(root => root.live_bytes + root.dead_bytes));
  return card('Why is a root kept?', 'A root is one object or ledger. Those with the most dead bytes are first.',
    h('form.jump', {key: 'form', onsubmit},
      h('input', {name: 'root', 'aria-label': 'The name of a root', placeholder: 'object-… or ledger-…', autocomplete: 'off', spellcheck: 'false'}),
      h('button', null, 'Explain')),
    why && explanation(why),
    roots.length > 0 && table([
      {title: 'Root', cell: root => [
        h('a', {href: link('storage', {root: root.name}), 'aria-current': root.name === chosen && 'true'}, h('code', null, root.name)), root.in_use && [' ', tag('in use')],
      ]},
      {title: 'Live', class: 'number', cell: root => bytes(root.live_bytes)},
      {title: 'Dead', class: 'number', cell: root => bytes(root.dead_bytes)},
      {title: 'Size', class: 'picture wide minor', cell: root => usageBar(root.live_bytes, root.dead_bytes, scale)},
    ], roots.slice(0, listed), root => root.name));
}

export const storage = {
  tab: 'storage',
  title: () => 'Storage',
  async load({root}) {
    const [found, why] = await Promise.all([get('storage.json'), root && get('root.json', {root}).catch(problem => ({problem}))]);
    return {...found, why};
  },
  every: () => 2000,
  head: () => heading('Storage'),
  body: ({root}, found) => [
    found.problem && trouble('The space could not be counted.', found.problem.message),
    found.counted ? spaceCard(found) : !found.problem && loading('Counting the space'),
    h('div.pair', {key: 'pair'}, found.counted && largestCard(found), tasksCard(found)),
    rootsCard(found, root),
  ],
};
