// Chooses the screen, keeps its figures fresh, and draws the bar above it.
//
// A screen is an object with:
//   tab, title(params)     where it is in the bar, and what the window is called
//   load(params, last)     returns its data, given the last that it returned for the same address
//   every(params, data)    the milliseconds until the next load, or 0 for none
//   head(params, data)     its heading and controls, which are drawn while it is loading too
//   body(params, data)     the rest

import {go, here, link} from './api.js';
import {consumers} from './consumers.js';
import {draw, h} from './dom.js';
import {entries} from './entries.js';
import {clock, visible} from './format.js';
import {overview} from './overview.js';
import {loading, name, trouble} from './parts.js';
import {healthOf, limited, loadSession, session, settled} from './session.js';
import {storage} from './storage.js';
import {stream} from './stream.js';
import {streams} from './streams.js';

const screens = new Map(Object.entries({overview, streams, stream, entries, consumers, storage}));
const tabs = {overview: 'Overview', streams: 'Streams', entries: 'Entries', consumers: 'Consumers', storage: 'Storage'};
/** The screens that need the right to describe the cluster. */
const ofWholeStore = new Set([overview, consumers, storage]);
const main = document.getElementById('screen');

/** One visit to an address. A new one ends the loads of the last. */
let visit;

/** Resolves after some time, and only once the page can be seen. A tab in the background asks the store nothing. */
async function rest(milliseconds) {
  await new Promise(resolve => setTimeout(resolve, milliseconds));
  while (document.hidden) await new Promise(resolve => document.addEventListener('visibilitychange', resolve, {once: true}));
}

async function arrive() {
  const {screen: wanted, params} = here();
  const screen = screens.get(wanted) ?? overview;
  const moved = visit !== undefined && visit.screen !== screen;
  // What the same screen last showed stays until the new answer comes, so that typing and paging do not flash.
  // One stream's figures never stay under another's name.
  const alike = visit?.screen === screen && visit.params.stream === params.stream;
  const mine = {screen, params, data: null, stale: alike ? visit.data ? visit : visit.stale : null, problem: null, loaded: null};
  if (mine.stale) mine.stale.stale = null;
  visit = mine;
  paint();
  if (moved) {
    main.focus({preventScroll: true});
    scrollTo(0, 0);
  }
  while (visit === mine) {
    const began = performance.now();
    try {
      mine.data = await screen.load(params, mine.data);
      mine.problem = null;
      mine.loaded = Date.now();
    } catch (problem) {
      mine.problem = problem;
    }
    if (mine.problem?.kind === 'refused') mine.data = null;
    mine.stale = null;
    paint();
    const retry = mine.problem?.kind === 'refused' ? 15_000 : 2000; // the server logs each denial
    const every = mine.problem ? retry : screen.every(params, mine.data);
    if (!every) return;
    await rest(Math.max(every, Math.min(10 * (performance.now() - began), 15_000))); // a slow question is asked less often
  }
}

async function watchHealth() {
  for (;;) {
    await loadSession();
    if (limited() && visit.screen === overview) go('streams', {}, {replace: true});
    paint();
    await rest(1000);
  }
}

function healthPill() {
  if (limited() && !session.problem) return null;
  const health = session.problem ? 'unknown' : session.overview ? healthOf(session.overview) : 'connecting';
  const label = {healthy: 'Healthy', degraded: 'Degraded', down: 'Down', unsure: 'Checking', unknown: 'No answer', connecting: 'Connecting'}[health];
  const critical = health === 'down' || session.overview?.findings[0]?.severity === 'critical';
  const tone = {healthy: 'good', unsure: null, unknown: 'critical', connecting: null}[health];
  return h('a.pill', {href: link('overview'), class: tone === undefined ? critical ? 'critical' : 'warning' : tone}, h('span', {role: 'status'}, label));
}

function barred(screen) {
  return limited() && ofWholeStore.has(screen);
}

function paintBar() {
  const store = session.overview;
  draw(document.getElementById('bar'), h('div.bar-inside', null,
    h('button.skip', {onclick: () => main.focus()}, 'Skip to the content'),
    h('span.brand', null, h('img', {src: 'icon.svg', alt: '', width: 24, height: 24}), 'Headwater'),
    h('nav', {'aria-label': 'Screens'}, Object.entries(tabs).filter(([id]) => !barred(screens.get(id))).map(([id, label]) =>
      h('a', {href: link(id), 'aria-current': visit.screen.tab === id && 'page'}, label))),
    h('span.store', {title: store && `Headwater ${store.version}`}, store && name(store.store)),
    healthPill()));
  document.title = [visible(visit.screen.title(visit.params)), store && visible(store.store), 'Headwater'].filter(Boolean).join(' · ');
}

/** An exception must not end the loops that call this, or the page would freeze and still look alive. */
function paint() {
  try {
    paintBar();
    paintScreen();
  } catch (fault) {
    main.replaceChildren();
    draw(main, trouble('This screen could not be drawn.', `If the server has been upgraded, reload the page. ${fault}`));
    reportError(fault);
  }
}

function paintScreen() {
  const {screen, params, data, stale} = visit;
  const problem = visit.problem ?? session.problem;
  const shown = data ? visit : stale;
  const loaded = screen === overview ? session.overview?.time : visit.loaded;
  const ready = shown && settled() && !barred(screen) && problem?.kind !== 'not_found';
  const old = problem && ready && loaded ? ` What is shown is from ${clock(loaded)}.` : '';
  draw(main, h('div', {key: screen, 'data-screen': screen.tab, 'aria-busy': String(!data && !problem)},
    screen.head(params, shown?.data),
    problem && trouble(titleOf(problem), problem.message + old),
    ready ? h('div.body', {key: 'body', class: problem && 'old'}, screen.body(shown.params, shown.data)) : !problem && loading()));
}

function titleOf(problem) {
  return {unreachable: 'No answer.', login: 'Not logged in.', refused: 'Not allowed.', not_found: 'Not found.', invalid: 'That cannot be used.'}[problem.kind] ?? 'This could not be read.';
}

addEventListener('hashchange', arrive);
addEventListener('redraw', paint);
addEventListener('keydown', event => {
  const box = main.querySelector('input');
  if (event.key === '/' && box && !event.target.matches('input')) {
    event.preventDefault();
    box.focus();
  }
});
arrive();
watchHealth();
