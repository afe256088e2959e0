// What every screen knows: what the user may see, and the store's health and activity, which are asked for whichever is shown.

import {get} from './api.js';

export const session = {
  /** The last answer of session.json, or null before the first. */
  abilities: null,
  /** The last answer of overview.json. It is null before the first, and for a user who may not see it. */
  overview: null,
  /** The points of the last 20 minutes. */
  history: [],
  /** Why the last request failed, or null. */
  problem: null,
};

const historyLength = 20 * 60_000;

/** Reports whether the user is known to have no right to what concerns the whole store. */
export function limited() {
  return session.abilities?.whole_store === false;
}

/** Reports whether there is enough to draw a screen. */
export function settled() {
  return limited() || session.overview !== null;
}

export function showsEntries() {
  return (session.overview ?? session.abilities)?.show_entries;
}

export async function loadSession() {
  const ask = after => get('overview.json', {after}, {timeout: 5000});
  try {
    // The server logs each denial, so the page does not keep asking for what it would be refused.
    if (!session.abilities?.whole_store || session.problem?.kind === 'refused') {
      session.abilities = await get('session.json', {}, {timeout: 5000});
    }
    if (limited()) {
      Object.assign(session, {overview: null, history: [], problem: null});
      return;
    }
    let overview = await ask(session.history.at(-1)?.number);
    if (session.overview && overview.began !== session.overview.began) { // the server has been restarted
      overview = await ask(0);
      session.history = [];
    }
    const oldest = Date.parse(overview.time) - historyLength;
    const known = session.history.at(-1)?.number ?? 0; // another request may have brought some of these meanwhile
    session.history = [...session.history, ...overview.history.filter(point => point.number > known)].filter(point => Date.parse(point.time) >= oldest);
    session.overview = overview;
    session.problem = null;
  } catch (problem) {
    session.problem = problem;
  }
}

/** Returns the store's health, or 'unsure' if it seems healthy, but its catalog has not been surveyed to the end. */
export function healthOf({health, surveyed, incomplete}) {
  return health === 'healthy' && (!surveyed || incomplete) ? 'unsure' : health;
}

/** Has the page drawn again, after a change to what it shows. */
export function redraw() {
  dispatchEvent(new Event('redraw'));
}
