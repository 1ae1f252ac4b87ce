// The first-run view: choose a provider and a model. The key goes to the server, and stays there.

import React, { useState } from 'react';

import { Button } from './Button';
import { useServices } from './services';

export function Setup() {
  const { model } = useServices();
  const providers = model.offer?.providers ?? {};
  const [provider, setProvider] = useState('openai');

  function submit(event: React.FormEvent<HTMLFormElement>) {
    event.preventDefault();
    const fields = Object.fromEntries(new FormData(event.currentTarget));
    void model.attempt(() => model.setUp(fields));
  }

  return (
    <form className="ka-page" aria-label="Model set-up" onSubmit={submit}>
      <h3>Set up a model</h3>
      {model.offer?.problem && <p>{model.offer.problem}</p>}
      <label>
        Provider
        <select
          name="provider"
          value={provider}
          onChange={event => setProvider(event.target.value)}
        >
          {Object.keys(providers).map(name => (
            <option key={name}>{name}</option>
          ))}
          <option value="other">Another OpenAI-compatible server</option>
          <option value="local">Embedded model, no key</option>
        </select>
      </label>
      {provider === 'other' && (
        <label>
          Base URL
          <input name="base_url" type="url" required placeholder="http://localhost:8000/v1" />
        </label>
      )}
      {provider === 'local' ? (
        <p>
          A small model that runs on the Jupyter server. It needs the <code>local</code> extra, and
          downloads several gigabytes on first use.
        </p>
      ) : (
        <React.Fragment key={provider}>
          <label>
            Model name
            <input name="model" required defaultValue={providers[provider]} />
          </label>
          <label>
            API key
            <input name="api_key" type="password" autoComplete="off" />
          </label>
          <p>
            The key is kept in your config file on the server, and is never sent back to the
            browser. Leave it empty if the server has one already, or needs none.
          </p>
        </React.Fragment>
      )}
      <div className="ka-row">
        <button className="ka-button ka-primary">Save</button>
        <Button label="Cancel" run={() => model.update({ view: 'chat' })} />
      </div>
    </form>
  );
}
