// Open files follow what a turn, an undo or a redo did to them on the disk.

import { JupyterFrontEnd } from '@jupyterlab/application';
import { DocumentRegistry, DocumentWidget } from '@jupyterlab/docregistry';
import { NotebookPanel } from '@jupyterlab/notebook';
import { Contents } from '@jupyterlab/services';

import type { PanelModel } from './model';

export function followFiles(app: JupyterFrontEnd, model: PanelModel): void {
  let seen = '';
  model.subscribe(() => {
    // A quick command may never be seen as busy, but its report is a new item.
    const now = `${model.chat?.status.id} ${model.chat?.items.length}`;
    if (model.busy) {
      seen = '';
    } else if (model.chat && now !== seen) {
      seen = now;
      void reloadChanged(app);
    }
  });
}

/** Load again each open file that has changed. A notebook may be running, so it is left alone. */
async function reloadChanged(app: JupyterFrontEnd): Promise<void> {
  const contexts = new Set<DocumentRegistry.Context>();
  for (const widget of app.shell.widgets('main')) {
    if (widget instanceof DocumentWidget && !(widget instanceof NotebookPanel)) {
      contexts.add(widget.context);
    }
  }
  // A file that was removed stays open, and Lab itself reports a lost server.
  await Promise.allSettled([...contexts].map(each => reload(each, app.serviceManager.contents)));
}

async function reload(context: DocumentRegistry.Context, contents: Contents.IManager) {
  if (!context.isReady || context.model.collaborative) {
    return;
  }
  const file = await contents.get(context.path, { content: false });
  // With unsaved edits, Lab asks what to do when they are saved.
  if (file.last_modified !== context.contentsModel?.last_modified && !context.model.dirty) {
    await context.revert();
  }
}
