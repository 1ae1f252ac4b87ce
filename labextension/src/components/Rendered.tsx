// Markdown, code, outputs and diffs, drawn by Lab's own renderers.

import type { IMimeBundle, IOutput } from '@jupyterlab/nbformat';
import { OutputAreaModel, SimplifiedOutputArea } from '@jupyterlab/outputarea';
import { Widget } from '@lumino/widgets';
import React, { useEffect, useLayoutEffect, useRef } from 'react';

import { mark } from '../rendering/marks';
import type { Source } from '../types';
import { useServices } from './services';

const MARKDOWN = 'text/markdown';
const SHORTEST_REST = 60;

export function Markdown({ text, sources }: { text: string; sources?: Source[] }) {
  const { prose } = useServices();
  const host = useRef<HTMLDivElement>(null);
  const restUntil = useRef(0);
  const latest = useRef({ text, sources, drawing: false });

  // While text streams in, one drawing runs at a time, and leaves most of the time to typing.
  useEffect(() => {
    const wanted = Object.assign(latest.current, { text, sources });
    async function draw() {
      wanted.drawing = true;
      let drawn: [string?, Source[]?] = [];
      while (host.current && (drawn[0] !== wanted.text || drawn[1] !== wanted.sources)) {
        const rest = restUntil.current - performance.now();
        if (rest > 0) {
          await new Promise(done => setTimeout(done, rest));
        }
        const started = performance.now();
        drawn = [wanted.text, wanted.sources];
        const renderer = prose.createRenderer(MARKDOWN);
        const data = { [MARKDOWN]: mark(wanted.text, wanted.sources ?? []) };
        await renderer.renderModel(prose.createModel({ data, trusted: false }));
        host.current?.replaceChildren(renderer.node);
        if (/[$\\]/.test(data[MARKDOWN])) {
          await prose.latexTypesetter?.typeset(renderer.node);
        }
        renderer.dispose();
        const took = performance.now() - started;
        restUntil.current = performance.now() + Math.min(Math.max(SHORTEST_REST, 3 * took), 500);
      }
    }
    if (!wanted.drawing) {
      void draw().finally(() => (wanted.drawing = false));
    }
  }, [prose, text, sources]);

  return <div className="ka-markdown" ref={host} />;
}

export function Code({ source }: { source: string }) {
  const { languages } = useServices();
  const host = useRef<HTMLPreElement>(null);
  useLayoutEffect(() => {
    const [plain, coloured] = [document.createElement('code'), document.createElement('code')];
    plain.textContent = source;
    host.current?.replaceChildren(plain);
    void languages
      .highlight(source, languages.findBest('python'), coloured)
      .then(() => plain.replaceWith(coloured));
  }, [languages, source]);
  return <pre className="ka-code" ref={host} tabIndex={0} />;
}

export function Outputs({ outputs }: { outputs: IOutput[] }) {
  const services = useServices();
  const host = useRef<HTMLDivElement>(null);
  const shown = useRef<{ model: OutputAreaModel; outputs: IOutput[] }>();

  useEffect(() => {
    // Untrusted, as in a notebook from a stranger: HTML is sanitised and scripts don't run.
    const model = new OutputAreaModel({ trusted: false });
    const area = new SimplifiedOutputArea({
      model,
      rendermime: services.outputs,
      maxNumberOutputs: 50
    });
    if (host.current?.isConnected) {
      Widget.attach(area, host.current);
    } else {
      host.current?.append(area.node);
    }
    shown.current = { model, outputs: [] };
    const node = area.node;
    return () => {
      // React has taken the node out of the page, and Lumino insists on doing that itself.
      document.body.append(node);
      area.dispose();
      node.remove();
      model.dispose();
    };
  }, [services]);

  useEffect(() => {
    const { model, outputs: before } = shown.current!;
    if (outputs.length < model.length || before.length !== model.length) {
      model.clear();
    }
    outputs.forEach((output, place) => {
      if (place >= model.length) {
        model.add(output);
      } else if (JSON.stringify(output) !== JSON.stringify(before[place])) {
        model.set(place, output);
      }
    });
    shown.current!.outputs = outputs;
  }, [outputs]);

  return <div className="ka-outputs" data-columns={outputs.some(hasColumns)} ref={host} />;
}

/** Text that is lined up with spaces, as a printed frame or a traceback is, must not be wrapped. */
function hasColumns(output: IOutput): boolean {
  const bundle = output.data as IMimeBundle | undefined;
  const text = String(output.text ?? bundle?.['text/plain'] ?? '');
  return output.output_type === 'error' || /\S {2,}\S/.test(text);
}

const LINE_KINDS: Record<string, string> = { '+': 'ka-added', '-': 'ka-removed', '@': 'ka-hunk' };

export function Diff({ text }: { text: string }) {
  const lines = text.replace(/^--- .*\n\+\+\+ .*\n/, '').trimEnd();
  return (
    <pre className="ka-diff" tabIndex={0}>
      {lines.split('\n').map((line, place) => (
        <div key={place} className={LINE_KINDS[line[0]]}>
          {line || ' '}
        </div>
      ))}
    </pre>
  );
}
