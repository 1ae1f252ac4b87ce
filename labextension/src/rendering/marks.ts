// Carry sourced numbers and plain dollar signs through Markdown, as private-use characters.

import type { Source } from '../types';

const [OPEN, MIDDLE, CLOSE, DOLLAR] = ['\uE000', '\uE001', '\uE002', '\uE003'];
const MARKED = /\uE000([\w-]*)\uE001([^\uE002]*)\uE002|\uE003/g;
const LEFT_ALONE = new RegExp(
  [
    /(`+)[^]*?(?:\1|$)/, // Code.
    /~~~[^]*?(?:~~~|$)/,
    /\$\$[^]+?\$\$/,
    // Pandoc's rule, by which "$5 and $10" is money and not maths.
    /(?<!\\)\$(?=\S)[^$\n]*[^\s$\\]\$(?!\d)/,
    /\\\([^]+?\\\)|\\\[[^]+?\\\]/,
    /\[[^\]\n]*\]\([^)\n]*\)|https?:\/\/\S+/,
    /^\s*\d+[.)]\s/ // A list's number.
  ]
    .map(pattern => pattern.source)
    .join('|'),
  'gm'
);

export function mark(text: string, sources: Source[]): string {
  const plain = text.replace(/[\uE000-\uE003]/g, '\uFFFD');
  const spans = [...plain.matchAll(LEFT_ALONE)];
  const free = (at: number) => !spans.some(s => s.index <= at && at < s.index + s[0].length);
  // The server counts code points, and JavaScript counts UTF-16 units.
  const points = [...plain];
  const units = [0];
  points.forEach((point, place) => units.push(units[place] + point.length));
  const marked = points.map((point, place) => {
    if (point === '\\' && points[place + 1] === '$' && free(units[place])) {
      return '';
    }
    return point === '$' && free(units[place]) ? DOLLAR : point;
  });
  for (const { start, end, text, cell_id } of sources) {
    if (start < end && points.slice(start, end).join('') === text && free(units[start])) {
      marked[start] = OPEN + String(cell_id ?? '').replace(/[^\w-]/g, '') + MIDDLE + marked[start];
      marked[end - 1] += CLOSE;
    }
  }
  return (
    marked
      .join('')
      // Lab draws a diagram before it sanitises, and a diagram can hold images.
      .replace(/((?:```|~~~)\s*)mermaid/gi, '$1text')
      // Lab wants these delimiters' backslashes doubled, which models don't do.
      .replace(LEFT_ALONE, span =>
        /^\\[([]/.test(span) ? `\\${span.slice(0, -2)}\\${span.slice(-2)}` : span
      )
  );
}

/** Turn the marks in a text node into elements. */
export function unmark(node: Text): void {
  const parts: (Node | string)[] = [];
  let from = 0;
  for (const match of node.data.matchAll(MARKED)) {
    parts.push(node.data.slice(from, match.index), element(match[1], match[2]));
    from = match.index + match[0].length;
  }
  if (parts.length) {
    node.replaceWith(...parts, node.data.slice(from));
  }
}

function element(cell: string | undefined, text = DOLLAR): HTMLElement {
  const made = document.createElement(cell ? 'button' : 'span');
  made.textContent = text.replaceAll(DOLLAR, '$');
  made.className = 'tex2jax_ignore mathjax_ignore';
  if (cell) {
    made.classList.add('ka-source');
    made.dataset.cell = cell;
    made.title = 'Show the cell that printed this';
  } else if (cell === '') {
    made.classList.add('ka-unsourced');
    made.title = 'No cell printed this number';
  }
  return made;
}
