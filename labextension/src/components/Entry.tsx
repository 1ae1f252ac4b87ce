// One item of the conversation.

import { PathExt } from '@jupyterlab/coreutils';
import { IMimeBundle, IOutput, isError } from '@jupyterlab/nbformat';
import React, { memo, useState } from 'react';

import type { Item } from '../types';
import { Button } from './Button';
import { openLarge, Outputs } from './Outputs';
import { Code, Diff, Markdown, Wording } from './Rendered';
import { useServices } from './services';

const STATUS: Record<string, string> = {
  pending: 'Waiting',
  running: 'Running',
  ok: 'Ran',
  error: 'Failed',
  invalid: 'Malformed',
  refused: 'Refused',
  refused_midway: 'Refused while it ran',
  not_put_back: 'Ran, and not put back',
  skipped: 'Not run',
  timeout: 'Timed out',
  interrupted: 'Interrupted',
  died: 'Kernel died',
  unknown: 'Outcome unknown',
  undone: 'Undone'
};

export const Entry = memo(function Entry({ item }: { item: Item }) {
  return (
    <div
      className={`ka-entry ka-${item.kind}`}
      data-id={item.id}
      data-status={item.status}
      tabIndex={-1}
    >
      {item.reasoning && <Fold title="Reasoning" text={item.reasoning} />}
      <Body item={item} />
      {item.warnings?.map((text, place) => (
        <div key={place} className="ka-warning">
          <Wording text={text} />
        </div>
      ))}
    </div>
  );
});

function Body({ item }: { item: Item }) {
  switch (item.kind) {
    case 'prompt':
      return (
        <>
          <span className="ka-unseen">You: </span>
          {item.text}
          {item.images?.map((image, place) => (
            <img key={place} src={image} alt={`Attachment ${place + 1}`} />
          ))}
        </>
      );
    case 'answer':
      return (
        <>
          {item.text && <Markdown text={item.text} sources={item.sources} />}
          {item.fix && <Proposal item={item} />}
        </>
      );
    case 'cell':
      return <Cell item={item} />;
    case 'summary':
      return (
        <Fold title="Summary of the above, which the model now reads instead" text={item.text} />
      );
    default:
      if (item.status === 'report') {
        return (
          <>
            <Report text={item.text} />
            {item.file && <OpenFile path={item.file} />}
          </>
        );
      }
      return (
        <div role={item.status === 'error' ? 'alert' : undefined}>
          <Wording text={item.text} />
        </div>
      );
  }
}

function OpenFile({ path }: { path: string }) {
  const { model } = useServices();
  const label = `Open ${PathExt.basename(path)}`;
  return <Button look="primary" label={label} run={() => model.host.openFile(path)} />;
}

/** What a command said. Where it is in two columns, the second moves down if it does not fit. */
function Report({ text }: { text: string }) {
  if (text.startsWith('diff --git ')) {
    return <Diff text={text} />;
  }
  return (
    <>
      {text.split('\n').map((line, place) => {
        const columns = /^( *\S.*? {2,})(\S.*)/.exec(line);
        return columns ? (
          <div key={place} className="ka-pair">
            <span>{columns[1]}</span>
            <span>{columns[2]}</span>
          </div>
        ) : (
          <div key={place} className="ka-line">
            {line || ' '}
          </div>
        );
      })}
    </>
  );
}

/** Its text is drawn only while it is open. */
export function Fold({ title, text }: { title: string; text: string }) {
  const [open, setOpen] = useState(false);
  return (
    <details className="ka-fold" onToggle={event => setOpen(event.currentTarget.open)}>
      <summary>{title}</summary>
      {open && <Markdown text={text} />}
    </details>
  );
}

function isWorthEnlarging({ data, text }: IOutput): boolean {
  const plain = String(text ?? (data as IMimeBundle | undefined)?.['text/plain'] ?? '');
  return plain.length > 400 || Object.keys(data ?? {}).some(form => !/plain|markdown/.test(form));
}

function Cell({ item }: { item: Item }) {
  const services = useServices();
  const { model } = services;
  const outputs = item.outputs ?? [];
  const canInsert = !item.in_notebook && !item.edits_notebook;
  const status = STATUS[item.status] ?? 'Cell';
  // A traceback ends with its cause, which is often below what the box shows of it.
  const error = item.status === 'error' && item.outputs?.find(isError);
  return (
    <div className="ka-card" role="group" aria-label={`Cell: ${status}`}>
      <div className="ka-card-head">
        <span className="ka-state">{status}</span>
        {item.in_notebook && (
          <Button
            look="link"
            label="Show in notebook"
            run={() => model.host.notebooks.reveal(model.notebook ?? '', item.in_notebook!)}
          />
        )}
        {canInsert && (
          <Button look="link" label="Insert into notebook" run={() => model.insert(item, false)} />
        )}
        {canInsert && item.status === 'ok' && (
          <Button
            look="link"
            label="with its steps"
            hint="Insert this cell with what it needs, after checking that in a scratch kernel"
            run={() => model.insert(item, true)}
          />
        )}
      </div>
      <Code source={item.text} />
      {outputs.length > 0 && <Outputs outputs={outputs} isLive={item.status === 'running'} />}
      {outputs.some(isWorthEnlarging) && (
        <div className="ka-card-head">
          <Button look="link" label="Open large" run={() => openLarge(services, outputs)} />
        </div>
      )}
      {error && <div className="ka-cause">{`${error.ename}: ${error.evalue}`}</div>}
      {item.changes && <div className="ka-changes">{item.changes}</div>}
      {Object.entries(item.diffs ?? {}).map(([path, diff]) => (
        <details key={path} className="ka-fold" open={diff.length < 1500}>
          <summary>{path}</summary>
          <Diff text={diff} />
        </details>
      ))}
    </div>
  );
}

function Proposal({ item }: { item: Item }) {
  const { model } = useServices();
  const { change, diff, verdict } = item.fix!;
  return (
    <div className="ka-card" role="group" aria-label="Proposed fix">
      <div className="ka-card-head">
        <span className="ka-state">{verdict ? `Fix ${verdict}` : 'Proposed fix'}</span>
      </div>
      <Diff text={diff} />
      {change && !verdict && (
        <div className="ka-row">
          <Button look="primary" label="Accept" run={() => model.settle([change], true)} />
          <Button label="Reject" run={() => model.settle([change], false)} />
        </div>
      )}
    </div>
  );
}
