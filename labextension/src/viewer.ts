// An open session notebook is read-only while the agent writes it, and follows the file.

import { CodeEditor } from '@jupyterlab/codeeditor';
import { NotebookPanel } from '@jupyterlab/notebook';
import { Contents } from '@jupyterlab/services';
import { Widget } from '@lumino/widgets';

import { Server } from './server';

const PAUSE = 1000;

export class Viewer {
  constructor(
    readonly panel: NotebookPanel,
    private _server: Server,
    private _contents: Contents.IManager
  ) {
    this._banner.addClass('ka-banner');
    this._banner.node.textContent = 'Read-only while Kernel Agent is writing to this notebook.';
    this._banner.hide();
    panel.contentHeader.addWidget(this._banner);
    panel.content.activeCellChanged.connect(() => this._lockEditor());
    // Folding a cell counts as a change, which autosave would write over the agent's.
    panel.model!.stateChanged.connect(model => {
      if (this._locked && model.dirty) {
        model.dirty = false;
      }
    });
    void this._follow();
  }

  /** The agent is about to write. The person's edits go first, and it reads them. */
  async handOver(): Promise<void> {
    if (this.panel.model?.dirty && !this._locked) {
      await this.panel.context.save();
    }
    this._handed = Date.now();
    this._lock(true);
  }

  private async _follow(): Promise<void> {
    while (!this.panel.isDisposed) {
      await this._look().catch(() => undefined); // Lab itself reports a lost server.
      await new Promise(done => setTimeout(done, PAUSE));
    }
  }

  private async _look(): Promise<void> {
    const { context, model } = this.panel;
    const asked = Date.now();
    const query = { path: context.localPath, no_track_activity: '1' };
    const { busy } = await this._server.post<{ busy: boolean }>('viewing', {}, query);
    // Unsaved edits, as when another browser began the turn, are never thrown away.
    if (!model || model.dirty || !(busy || this._locked)) {
      return;
    }
    this._lock(true);
    const file = await this._contents.get(context.path, { content: false });
    if (file.last_modified !== context.contentsModel?.last_modified) {
      await context.revert();
    }
    this._lock(busy || asked < this._handed + PAUSE);
  }

  private _lock(locked: boolean): void {
    if (this.panel.model) {
      this._locked = this.panel.model.readOnly = locked;
      this._banner.setHidden(!locked);
      this._lockEditor();
    }
  }

  private _lockEditor(): void {
    if (this._editor && !this._editor.isDisposed) {
      this._editor.setOption('readOnly', false);
    }
    const cell = this.panel.content.activeCell;
    this._editor = this._locked && !cell?.readOnly ? cell?.editor : null;
    this._editor?.setOption('readOnly', true);
  }

  private _banner = new Widget();
  private _locked = false;
  private _handed = 0;
  private _editor: CodeEditor.IEditor | null | undefined;
}
