// The commands of the palette, the cell toolbar and the context menu.

import { JupyterFrontEnd } from '@jupyterlab/application';
import { ICommandPalette } from '@jupyterlab/apputils';
import { INotebookTracker } from '@jupyterlab/notebook';
import { LabIcon } from '@jupyterlab/ui-components';

import { explainIcon, fixIcon } from './icons';
import { PanelModel } from './model';
import type { CellAction } from './types';
import { PanelWidget } from './widget';

export function addCommands(
  app: JupyterFrontEnd,
  model: PanelModel,
  widget: PanelWidget,
  tracker: INotebookTracker,
  palette: ICommandPalette | null
): void {
  function add(name: string, label: string, run: () => unknown, when = () => true, icon?: LabIcon) {
    const command = `kernel-agent:${name}`;
    app.commands.addCommand(command, {
      label: args => (args.toolbar ? '' : label),
      caption: label,
      icon: args => (args.isPalette ? undefined : icon),
      isEnabled: when,
      execute: () => {
        app.shell.activateById(widget.id);
        return model.attempt(run);
      }
    });
    palette?.addItem({ command, category: 'Kernel Agent', args: { isPalette: true } });
  }
  const written = () => Boolean(model.chat?.items.length);
  const idle = () => written() && !model.busy;
  const act = (action: CellAction) => () => model.act(action, tracker.currentWidget!.context.path);

  add('show', 'Ask Kernel Agent', () => model.update({ view: 'chat' }));
  add('new', 'New Agent Session', () => model.leave().then(() => model.update({ view: 'chat' })));
  add('sessions', 'Resume Agent Session…', () => model.update({ view: 'sessions' }));
  add('setup', 'Set Up Agent Model…', () => model.update({ view: 'setup' }));
  add(
    'stop',
    'Stop Agent',
    () => model.chat?.post('stop'),
    () => model.busy
  );
  add('retry', 'Retry Last Agent Turn', () => model.retry(), idle);
  add('undo', 'Undo Last Agent Turn', () => model.command('/undo'), idle);
  add('redo', 'Redo Undone Agent Turn', () => model.command('/redo'), idle);
  add('open', 'Open Agent Session as Notebook', () => model.openNotebook(), written);
  add(
    'export',
    'Export Agent Session as Clean Notebook',
    () => model.command('/export clean'),
    idle
  );
  const onCell = () => Boolean(tracker.activeCell);
  const onCode = () => tracker.activeCell?.model.type === 'code';
  add('explain', 'Explain Cell with Agent', act('explain'), onCell, explainIcon);
  add('fix', 'Fix Cell with Agent', act('fix'), onCode, fixIcon);
  tracker.activeCellChanged.connect(() => {
    app.commands.notifyCommandChanged('kernel-agent:explain');
    app.commands.notifyCommandChanged('kernel-agent:fix');
  });
}
