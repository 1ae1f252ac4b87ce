// Requests to the server extension, with Jupyter's own base URL, token and XSRF header.

import { URLExt } from '@jupyterlab/coreutils';
import { ServerConnection } from '@jupyterlab/services';

export class Refusal extends Error {
  constructor(
    message: string,
    readonly status: number
  ) {
    super(message);
  }
}

type Query = Record<string, string>;

export class Server {
  constructor(readonly settings: ServerConnection.ISettings) {}

  get<T>(route: string, query: Query = {}): Promise<T> {
    return this._request(route, query, {});
  }

  post<T = void>(route: string, body: object = {}, query: Query = {}): Promise<T> {
    return this._request(route, query, { method: 'POST', body: JSON.stringify(body) });
  }

  socket(route: string, query: Query): WebSocket {
    const { wsUrl, token, appendToken, WebSocket } = this.settings;
    return new WebSocket(address(wsUrl, route, appendToken && token ? { ...query, token } : query));
  }

  private async _request<T>(route: string, query: Query, init: RequestInit): Promise<T> {
    const url = address(this.settings.baseUrl, route, query);
    const response = await ServerConnection.makeRequest(url, init, this.settings).catch(() => {
      throw new Error('The Jupyter server cannot be reached. Check the connection and try again.');
    });
    const body = await response.json().catch(() => null);
    if (response.ok && body !== null) {
      return body;
    }
    const unexplained =
      response.status === 404
        ? 'The server extension is off. Run `jupyter server extension enable kernel_agent.lab`, and restart Jupyter.'
        : `The server answered ${response.status}. Its log may say why.`;
    throw new Refusal(body?.message || unexplained, response.status);
  }
}

function address(base: string, route: string, query: Query): string {
  return `${URLExt.join(base, 'kernel-agent', route)}?${new URLSearchParams(query)}`;
}
