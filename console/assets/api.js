// Asks the console's server, and makes and reads the page's own addresses.

/** An answer that is not the one asked for. Its kind is the server's class of error, 'login', or 'unreachable'. */
export class Problem extends Error {
  constructor(kind, message) {
    super(message);
    this.kind = kind;
  }
}

/** Leaves out the parameters that have no value. An empty key is a key, so that one stays. */
function query(params) {
  const given = Object.entries(params).filter(([name, value]) => value !== undefined && value !== null && (value !== '' || name === 'key'));
  return given.length ? `?${new URLSearchParams(given)}` : '';
}

/** Returns the URL of one of the server's routes. It leaves out any login that the page's own URL has, which fetch refuses. */
export function route(name, params = {}) {
  return location.origin + location.pathname + name + query(params);
}

/** Returns a route's response, or throws a Problem. */
export async function request(name, params, {timeout = 35_000, headers} = {}) {
  let response;
  try {
    response = await fetch(route(name, params), {headers, signal: AbortSignal.timeout(timeout)});
  } catch {
    throw new Problem('unreachable', 'The server does not answer.');
  }
  if (response.ok) return response;
  if (response.status === 401) throw new Problem('login', 'The server needs a login. Reload the page to give it.');
  const problem = await response.json().catch(() => null);
  if (!problem?.message) throw new Problem('unreachable', `The server answered with status ${response.status}.`);
  throw new Problem(problem.class, problem.message);
}

/** Returns a route's JSON, or throws a Problem. */
export async function get(name, params = {}, options = {}) {
  const response = await request(name, params, options);
  return response.json().catch(() => {
    throw new Problem('unreachable', 'The server\'s answer was cut short, or was not the console\'s.');
  });
}

/** Returns the address of one of the page's screens. */
export function link(screen, params = {}) {
  return `#/${screen}${query(params)}`;
}

/** Returns the screen and the parameters in the page's address. */
export function here() {
  const [, screen = '', search = ''] = location.hash.match(/^#\/([^?]*)(.*)$/s) ?? [];
  return {screen, params: Object.fromEntries(new URLSearchParams(search))};
}

/** Shows another screen. With replace, the browser's Back button skips the present one. */
export function go(screen, params, {replace = false} = {}) {
  if (replace) location.replace(link(screen, params));
  else location.hash = link(screen, params);
}
