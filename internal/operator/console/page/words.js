// Puts numbers and times into words.

export const number = n => n.toLocaleString('en');

export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? '' : 's'}`;

export function bytes(n) {
  const power = Math.min(4, Math.floor(Math.log10(n || 1) / 3));
  return `${(n / 1000 ** power).toFixed(power ? 1 : 0)} ${['B', 'kB', 'MB', 'GB', 'TB'][power]}`;
}

export function between(from, to) {
  const s = Math.max(0, Math.round((new Date(to) - new Date(from)) / 1000));
  return s < 120 ? `${s} s` : s < 7200 ? `${Math.floor(s / 60)} min` : s < 172800 ? `${Math.floor(s / 3600)} h` : `${Math.floor(s / 86400)} days`;
}

// clock gives the browser's local time, with the date if that is not today's.
export function clock(time) {
  const t = new Date(time), today = t.toDateString() === new Date().toDateString();
  return (today ? '' : t.toLocaleDateString('en-GB', {day: 'numeric', month: 'short'}) + ' ') + t.toLocaleTimeString('en-GB');
}

// hostIn gives the host of a pasted URL, which may follow a method and lack its scheme.
export function hostIn(text) {
  const url = text.split(' ').pop();
  if (url.indexOf('/') > 0) return URL.parse(url.includes('://') ? url : `http://${url}`)?.hostname.replace(/^\[|[\].]$/g, '') || null;
  return null;
}

export function destination({protocol, name, address, port}) {
  const host = name || (port && address.includes(':') ? `[${address}]` : address);
  return (protocol === 'tcp' ? '' : `${protocol}://`) + host + (port ? `:${port}` : '');
}
