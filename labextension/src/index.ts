// The plugin: it wires the panel, its settings and its commands into the application.

import { ILayoutRestorer, JupyterFrontEnd, JupyterFrontEndPlugin } from '@jupyterlab/application';
import { ICommandPalette } from '@jupyterlab/apputils';
import { IEditorLanguageRegistry } from '@jupyterlab/codemirror';
import { PageConfig } from '@jupyterlab/coreutils';
import { IDefaultFileBrowser } from '@jupyterlab/filebrowser';
import { INotebookTracker, NotebookPanel } from '@jupyterlab/notebook';
import { IRenderMimeRegistry } from '@jupyterlab/rendermime';
import { ISettingRegistry } from '@jupyterlab/settingregistry';

import { addCommands } from './commands';
import { Completions } from './completions';
import { followFiles } from './documents';
import { PanelModel } from './model';
import { isSession, Notebooks, pathOf, serverPath, SHARED_DRIVE } from './notebooks';
import { forModelText } from './rendering/sanitize';
import { Review } from './review/review';
import { Server } from './server';
import { Viewer } from './viewer';
import { PanelWidget } from './widget';

const ID = 'kernel-agent:plugin';
const JOIN_PAUSE = 2000;

function activate(
  app: JupyterFrontEnd,
  tracker: INotebookTracker,
  rendermime: IRenderMimeRegistry,
  languages: IEditorLanguageRegistry,
  settings: ISettingRegistry | null,
  palette: ICommandPalette | null,
  restorer: ILayoutRestorer | null,
  browser: IDefaultFileBrowser | null
): void {
  const { contents, serverSettings } = app.serviceManager;
  const server = new Server(serverSettings);
  const viewers = new Set<Viewer>();
  // In Jupyter Notebook each page is one document, with a session of its own.
  const isOneDocument = Boolean(PageConfig.getOption('notebookPage'));
  const page = isOneDocument ? location.pathname : PageConfig.getOption('workspace');
  const notebooks = new Notebooks(tracker, app.serviceManager);
  /** The path under which a notebook is open, or under which the file browser would open it. */
  function pagePath(path: string): string {
    const drive = browser?.model.driveName === SHARED_DRIVE ? `${SHARED_DRIVE}:` : '';
    return notebooks.find(path)?.context.path ?? drive + path;
  }
  const model: PanelModel = new PanelModel({
    server,
    notebooks,
    storageKey: `kernel-agent:${serverSettings.baseUrl}:${page}`,
    lastKey: isOneDocument ? null : `kernel-agent:${serverSettings.baseUrl}`,
    showNextChange: async () => {
      await app.commands.execute('docmanager:open', { path: pagePath(model.notebook ?? '') });
      review.showNext();
    },
    browsedFolder: () => serverPath(browser?.model.path ?? ''),
    openNotebook: async path => {
      const kernelPreference = { shouldStart: false, shouldReuse: false };
      const opened = await app.commands.execute('docmanager:open', { path, kernelPreference });
      // JupyterLab 4.2 ignores that argument. It starts a kernel only once the file has loaded.
      const context = (opened as NotebookPanel | undefined)?.sessionContext;
      if (context) {
        context.kernelPreference = { ...context.kernelPreference, ...kernelPreference };
      }
    },
    // JupyterLab's own viewer runs no script, so a page's charts need a tab of their own.
    openFile: path =>
      /\.html?$/i.test(path)
        ? app.commands.execute('docmanager:open-browser-tab', { path })
        : app.commands.execute('docmanager:open', { path: pagePath(path) }),
    handOver: path =>
      Promise.all([...viewers].map(each => pathOf(each.panel) === path && each.handOver()))
  });

  // If this fails, the next prompt meets the same fault, and reports it.
  const follow = () => void model.follow().catch(() => undefined);
  const join = () => void model.join().catch(() => undefined);
  setInterval(() => join(), JOIN_PAUSE);
  tracker.currentChanged.connect(() => model.update());
  tracker.widgetAdded.connect(async (_, panel) => {
    await panel.context.ready;
    if (isSession(panel)) {
      const viewer = new Viewer(panel, server, contents);
      viewers.add(viewer);
      panel.disposed.connect(() => viewers.delete(viewer));
    } else {
      panel.context.pathChanged.connect(follow);
      panel.sessionContext.kernelChanged.connect(follow);
      panel.disposed.connect(() => setTimeout(() => model.update()));
      follow();
    }
    model.update();
    join();
  });
  // The editors hear of a rename by the same signal, and must have their new paths first.
  contents.fileChanged.connect((_, { type }) => type === 'rename' && setTimeout(follow));

  followFiles(app, model);

  const services = {
    model,
    languages,
    outputs: rendermime,
    prose: forModelText(rendermime),
    completions: new Completions(model, contents)
  };
  const widget = new PanelWidget(services);
  const review = new Review(services);
  app.shell.add(widget, 'right', { rank: 900 });
  restorer?.add(widget, widget.id);
  addCommands(app, services, widget, tracker, palette);

  void settings?.load(ID).then(loaded => {
    const read = () =>
      model.update({
        ownKernel: loaded.composite.kernel === 'own',
        shareSource: loaded.composite.shareSource !== false
      });
    loaded.changed.connect(read);
    read();
  });
  void model.attempt(() => model.restore());
}

const plugin: JupyterFrontEndPlugin<void> = {
  id: ID,
  description: "A side panel in which an agent works in the notebook's kernel.",
  autoStart: true,
  requires: [INotebookTracker, IRenderMimeRegistry, IEditorLanguageRegistry],
  optional: [ISettingRegistry, ICommandPalette, ILayoutRestorer, IDefaultFileBrowser],
  activate
};

export default plugin;
