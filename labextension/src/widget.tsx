// The side bar's tab, which hosts the React tree.

import { ReactWidget } from '@jupyterlab/ui-components';
import React from 'react';

import { Panel } from './components/Panel';
import { Services, ServicesContext } from './components/services';
import { agentIcon } from './icons';

export class PanelWidget extends ReactWidget {
  constructor(private _services: Services) {
    super();
    this.id = 'kernel-agent';
    this.title.icon = agentIcon;
    this.title.caption = 'Kernel Agent';
    this.node.setAttribute('role', 'region');
    this.node.setAttribute('aria-label', 'Kernel Agent');
    this.addClass('ka-panel');
    // The panel may be closed when a question comes, so its tab changes colour.
    const { model } = _services;
    model.subscribe(() => {
      this.title.className = model.chat?.status.questions.length ? 'ka-needs-you' : '';
    });
  }

  protected onAfterShow(): void {
    // The config file may have changed meanwhile.
    const { model } = this._services;
    model.refreshOffer().catch(error => model.update({ error: error.message }));
  }

  protected onActivateRequest(): void {
    this.node.querySelector<HTMLElement>('textarea, input')?.focus();
  }

  render(): React.JSX.Element {
    return (
      <ServicesContext.Provider value={this._services}>
        <Panel />
      </ServicesContext.Provider>
    );
  }
}
