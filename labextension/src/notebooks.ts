// The person's notebooks: read and edited through the document model alone, never as files.

import { ICodeCellModel, isCodeCellModel } from '@jupyterlab/cells';
import { INotebookTracker, NotebookPanel } from '@jupyterlab/notebook';
import { ServiceManager } from '@jupyterlab/services';

import type { Editor, Fix } from './types';

const KERNEL_PATIENCE = 20_000;

export function isSession(panel: NotebookPanel): boolean {
  return panel.model?.getMetadata('kernel_agent')?.id !== undefined;
}

export class Notebooks {
  constructor(
    private _tracker: INotebookTracker,
    private _services: ServiceManager.IManager
  ) {}

  /** The notebook last worked in. A session's own notebook does not count. */
  get active(): NotebookPanel | null {
    const current = this._tracker.currentWidget;
    if (current?.context.isReady && !isSession(current)) {
      this._active = current;
    }
    return this._active?.isDisposed ? null : this._active;
  }

  find(path: string): NotebookPanel | undefined {
    const views = [this._tracker.currentWidget, ...this._tracker.filter(() => true)];
    return views.find(panel => panel?.context.path === path) ?? undefined;
  }

  /** A closed notebook's kernel may still be running. */
  async kernelId(path: string): Promise<string | null> {
    const context = this.find(path)?.sessionContext;
    if (!context) {
      return (await this._services.sessions.findByPath(path))?.kernel?.id ?? null;
    }
    await Promise.race([context.ready, new Promise(done => setTimeout(done, KERNEL_PATIENCE))]);
    return context.session?.kernel?.id ?? null;
  }

  async describe(path: string, share: 'all' | 'active' | 'nothing'): Promise<Editor> {
    const notebook = share === 'nothing' ? undefined : this.find(path)?.content;
    const active = notebook?.activeCell;
    const cells = [...(notebook?.model?.cells ?? [])].map(cell => {
      const shared = share === 'all' || cell === active?.model;
      const code = isCodeCellModel(cell) ? cell : null;
      return {
        id: cell.id,
        kind: cell.type,
        source: shared ? cell.sharedModel.getSource() : '',
        count: code?.executionCount ?? null,
        error: shared && code ? traceback(code) : ''
      };
    });
    let selection = '';
    if (notebook && active?.editor) {
      const { start, end } = active.editor.getSelection();
      const [from, to] = [start, end].map(place => active.editor!.getOffsetAt(place));
      const several = notebook.widgets.filter(cell => notebook.isSelected(cell));
      selection = several.length
        ? several.map(cell => cell.model.sharedModel.getSource()).join('\n\n')
        : active.model.sharedModel.getSource().slice(Math.min(from, to), Math.max(from, to));
    }
    const kernel_id = await this.kernelId(path);
    return { path, kernel_id, cells, active: active?.model.id ?? null, selection };
  }

  /** Add code cells below the active one, as one step for the notebook's undo. */
  insert(path: string, sources: string[]): void {
    const notebook = this._editable(path).content;
    const shared = notebook.model!.sharedModel;
    const place = notebook.activeCellIndex + 1;
    const cells = sources.map(source => ({ cell_type: 'code', source, metadata: {} }));
    asOneStep(shared, () => shared.transact(() => shared.insertCells(place, cells)));
    notebook.deselectAll();
    notebook.activeCellIndex = place + sources.length - 1;
    void notebook.scrollToItem(notebook.activeCellIndex).catch(() => undefined);
  }

  apply(fix: Fix, path: string): void {
    const cells = [...this._editable(path).model!.cells];
    const cell = cells.find(each => each.id === fix.cell);
    if (!cell || cell.sharedModel.getSource() !== fix.before) {
      const what = cell ? 'has changed' : 'has been deleted';
      throw new Error(`The cell ${what} since this fix was asked for. Run Fix again.`);
    }
    if (cell.getMetadata('editable') === false) {
      throw new Error('The cell is read-only. Make it editable, then accept the fix.');
    }
    const shared = cell.sharedModel;
    asOneStep(shared, () => shared.updateSource(0, fix.before.length, fix.after));
  }

  private _editable(path: string): NotebookPanel {
    const panel = this.find(path);
    if (!panel?.context.isReady) {
      throw new Error(`${path} is not open. Open it, then try again.`);
    }
    if (panel.model?.readOnly || panel.context.contentsModel?.writable === false) {
      throw new Error(`${path} is read-only. Save it under another name to edit it.`);
    }
    return panel;
  }

  private _active: NotebookPanel | null = null;
}

/** Lab's undo joins edits that are close in time, and would take the person's back with ours. */
function asOneStep(shared: object, edit: () => void): void {
  const { undoManager } = shared as { undoManager?: { stopCapturing(): void } | null };
  undoManager?.stopCapturing();
  edit();
  undoManager?.stopCapturing();
}

function traceback(cell: ICodeCellModel): string {
  for (let place = cell.outputs.length - 1; place >= 0; place--) {
    const output = cell.outputs.get(place);
    if (output.type === 'error') {
      const error = output.toJSON() as { ename: string; evalue: string; traceback: string[] };
      return error.traceback.join('\n') || `${error.ename}: ${error.evalue}`;
    }
  }
  return '';
}
