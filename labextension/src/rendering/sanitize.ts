// Model text may be steered by the data that it read, so it must fetch and trigger nothing.

import { IRenderMimeRegistry } from '@jupyterlab/rendermime';

import { unmark } from './marks';

const TAGS = new Set(
  (
    'a b blockquote br code del details div em h1 h2 h3 h4 h5 h6 hr i kbd li ol p pre s span ' +
    'strong sub summary sup table tbody td th thead tr ul'
  ).split(' ')
);
const ATTRIBUTES = new Set(['href', 'title', 'align', 'colspan', 'rowspan', 'start']);
// These macros take CSS or a URL.
const FETCHING_TEX = /\\(?=style|bbox|mmlToken|require|unicode|href|class|cssId)/g;

/** Lab's renderers, with a stricter sanitiser after Lab's own. */
export function forModelText(rendermime: IRenderMimeRegistry): IRenderMimeRegistry {
  const sanitize = (dirty: string) => {
    const inert = document.createElement('template');
    inert.innerHTML = rendermime.sanitizer.sanitize(dirty);
    inert.content.querySelectorAll('*').forEach(restrict);
    inert.content.normalize();
    for (const text of textNodes(inert.content)) {
      if (!text.parentElement?.closest('code, pre')) {
        text.data = text.data.replace(FETCHING_TEX, '\\backslash ');
      }
      unmark(text);
    }
    return inert.innerHTML;
  };
  return rendermime.clone({ sanitizer: { sanitize } });
}

function restrict(element: Element): void {
  const tag = element.localName;
  if (tag === 'img') {
    element.replaceWith(`[image: ${element.getAttribute('alt') || 'not loaded'}]`);
  } else if (tag === 'input') {
    element.replaceWith(element.hasAttribute('checked') ? '☑' : '☐');
  } else if (!TAGS.has(tag)) {
    element.replaceWith(...element.childNodes);
  }
  for (const { name, value } of [...element.attributes]) {
    const highlighting = name === 'class' && /^(ͼ\w+ ?)+$/.test(value);
    if (!ATTRIBUTES.has(name) && !highlighting) {
      element.removeAttribute(name);
    }
  }
}

function textNodes(root: Node): Text[] {
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  const found: Text[] = [];
  while (walker.nextNode()) {
    found.push(walker.currentNode as Text);
  }
  return found;
}
