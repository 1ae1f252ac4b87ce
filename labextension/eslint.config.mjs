import hooks from 'eslint-plugin-react-hooks';
import typescript from 'typescript-eslint';

export default typescript.config(typescript.configs.recommended, hooks.configs['recommended-latest']);
